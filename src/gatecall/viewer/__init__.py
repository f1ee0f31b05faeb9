"""The local page over a journal: runs, a step-through, a simulator and the approvals inbox."""
