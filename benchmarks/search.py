"""Measures tool search on the Berkeley Function Calling Leaderboard, beside plain stemmed BM25.

    python benchmarks/search.py BFCL_FOLDER

Functions are pooled by name, the first definition standing, and the user's question is the query.
The index's weights were chosen on the "tuning half" alone.
"""

import argparse
import json
import random
import statistics
import time
from itertools import cycle, islice
from pathlib import Path

import tantivy

from gatecall.gate.search import search_tool
from gatecall.models.request import Catalog
from gatecall.models.wire import for_protocol
from gatecall.state.values import ToolSpec
from gatecall.tools.index import Index

MATCHES = 5


class PlainBM25:
    """One field of stemmed words: the name, the description and the parameters."""

    def __init__(self, specs):
        self._specs = specs
        builder = tantivy.SchemaBuilder().add_text_field("text", tokenizer_name="en_stem")
        self._index = tantivy.Index(builder.build())
        with self._index.writer(num_threads=1) as writer:
            for spec in specs:
                parameters = spec.schema["properties"].items()
                texts = [f"{name} {part.get('description', '')}" for name, part in parameters]
                text = " ".join([spec.name, spec.description, *texts])
                writer.add_document(tantivy.Document(text=text))
        self._index.reload()

    def search(self, query, k):
        words = "".join(c if c.isalnum() else " " for c in query.lower())
        hits = self._index.searcher().search(self._index.parse_query(words), k).hits
        return [self._specs[address.doc] for _, address in hits]


def load(folder, *categories):
    """The pooled tools, and each question with the names of the tools that it needs."""
    specs, questions = {}, []
    for category in categories:
        file = f"BFCL_v4_{category}.json"
        answers = {
            row["id"]: row["ground_truth"] for row in rows(folder / "possible_answer" / file)
        }
        for row in rows(folder / file):
            for function in row["function"]:
                spec = ToolSpec(function["name"], function["description"], function["parameters"])
                specs.setdefault(spec.name, spec)
            text = " ".join(m["content"] for m in row["question"][0] if m["role"] == "user")
            questions.append((text, {name for call in answers[row["id"]] for name in call}))
    return list(specs.values()), questions


def rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def recall(index, questions, k):
    """The share of the needed tools that are among the first `k`."""
    return statistics.mean(
        name in found
        for text, needed in questions
        for found in [{spec.name for spec in index.search(text, k)}]
        for name in needed
    )


def misspelt(questions):
    """Each longer word loses a letter, one time in three."""
    chance = random.Random(0)

    def spoil(word):
        if len(word) < 5 or chance.random() > 1 / 3:
            return word
        at = chance.randrange(1, len(word))
        return word[:at] + word[at + 1 :]

    return [(" ".join(map(spoil, text.split())), needed) for text, needed in questions]


def print_recall(title, specs, questions):
    indexes = Index(specs), PlainBM25(specs)
    figures = "".join(f"{recall(i, questions, k):>12.1%}" for k in (MATCHES, 1) for i in indexes)
    print(f"{title:<26}{len(specs):>6}{len(questions):>10}{figures}")


def print_speed(specs, questions):
    numbered = enumerate(islice(cycle(specs), 1000))
    thousand = [ToolSpec(f"{spec.name}_{n}", spec.description, spec.schema) for n, spec in numbered]
    for kind in (Index, PlainBM25):
        start = time.process_time()
        index = kind(thousand)
        built, times = time.process_time() - start, []
        for text, _ in questions:
            start = time.process_time()
            index.search(text, MATCHES)
            times.append((time.process_time() - start) * 1000)
        print(
            f"{kind.__name__} at 1,000 tools, CPU: built in {built * 1000:.0f} ms; a search takes "
            f"{statistics.median(times):.2f} ms (median), "
            f"{statistics.quantiles(times, n=100)[98]:.2f} ms (99th percentile)"
        )


def print_bytes(specs, questions):
    def size(offered):
        definitions = for_protocol("openai-chat").specs(Catalog(offered))
        return len(json.dumps(definitions, separators=(",", ":")))

    index, search = Index(specs), search_tool(specs).spec
    after = statistics.mean(size([search, *index.search(text, MATCHES)]) for text, _ in questions)
    print(
        f"Definition bytes in a request: {size(specs):,} for every tool, {size([search]):,} before "
        f"a search, {after:,.0f} after one ({1 - after / size(specs):.1%} fewer)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds BFCL_v4_*.json and possible_answer/")
    folder = parser.parse_args().folder
    specs, questions = load(folder, "simple_python", "multiple")
    random.Random(0).shuffle(questions)
    half = len(questions) // 2
    columns = "".join(f"{name:>12}" for name in ("top 5", "BM25 top 5", "top 1", "BM25 top 1"))
    print(f"{'':<26}{'tools':>6}{'questions':>10}{columns}")
    print_recall("simple_python + multiple", specs, questions)
    print_recall("  tuning half", specs, questions[:half])
    print_recall("  other half", specs, questions[half:])
    print_recall("  other half, misspelt", specs, misspelt(questions[half:]))
    for category in ("parallel", "parallel_multiple"):
        print_recall(category, *load(folder, category))
    print_speed(specs, questions)
    print_bytes(specs, questions)


if __name__ == "__main__":
    main()
