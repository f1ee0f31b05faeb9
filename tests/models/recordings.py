"""Real provider traffic, read in place from the folder beside the repository."""

import json
from functools import cache
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "recordings"
PROVIDERS = {
    "anthropic": "anthropic",
    "openai_responses": "openai",
    "openai_chat": "openai-chat",
    "gemini": "gemini",
}


@cache
def conversations(protocol: str) -> dict[str, list[dict]]:
    """The exchanges of each recording, by its name."""
    if not FOLDER.is_dir():
        pytest.skip(f"the recordings are not at {FOLDER}")
    files = sorted((FOLDER / protocol).glob("*.json"))
    return {file.stem: json.loads(file.read_bytes())["exchanges"] for file in files}


def exchanges(protocol: str) -> list[tuple[str, dict]]:
    return [(name, one) for name, many in conversations(protocol).items() for one in many]


def is_streamed(exchange: dict) -> bool:
    return "event-stream" in exchange["response"]["content_type"]
