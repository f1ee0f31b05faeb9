"""Finds tools by what they do: BM25 over their words, and over pieces of those words.

The same tools and query give the same answer, in whatever order the tools came.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

import tantivy
from tantivy import Filter, Occur, Query

from gatecall.state.values import ToolSpec

# Pieces match what stems miss: misspellings, abbreviations, compounds and other languages.
_WEIGHTS = {"words": 1.0, "name": 0.3, "pieces": 0.2}
_PIECE = 4
_WRITER_BYTES = 50_000_000

# Questions are full of these and descriptions are not, so BM25 would take them for rare words.
_FUNCTION_WORDS = """
    a an the this that these those some any i me my myself we our ours you your yours he him his
    she her it its they them their what which who whom whose when where why how am is are was were
    be been being have has had do does did can could would should will shall may might must and
    but if or as of at by for with about into to from in on then there here so than too very just
    also please s t d ll m re ve
"""
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z0-9])|(?<=[A-Z0-9])(?=[A-Z][a-z]{2})")
# Thai, Lao, kana, Han and Hangul: spaces do not show where their words end.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_IDENTIFIER = re.compile(r"\w+(?:[./:-]\w+)*")

_split = (
    tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
    .filter(Filter.lowercase())
    .filter(Filter.ascii_fold())
    .filter(Filter.custom_stopword(_FUNCTION_WORDS.split()))
    .build()
)
_stem = (
    tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.whitespace())
    .filter(Filter.stemmer("english"))
    .build()
)


class Index:
    """Held in memory, and safe to search from several threads."""

    def __init__(self, specs: Iterable[ToolSpec]) -> None:
        self._specs = sorted(specs, key=lambda spec: spec.name)
        self._by_name = {spec.name.casefold(): spec for spec in self._specs}
        self._by_name |= {spec.name: spec for spec in self._specs}
        builder = tantivy.SchemaBuilder().add_integer_field("place", stored=True)
        for field in _WEIGHTS:
            builder.add_text_field(field, tokenizer_name="whitespace", index_option="freq")
        self._schema = builder.build()
        index = tantivy.Index(self._schema)
        index.config_reader("manual")
        writer = index.writer(_WRITER_BYTES, num_threads=1)  # One thread keeps ties in name order.
        for place, spec in enumerate(self._specs):
            terms = _terms(" ".join([spec.name, spec.description, *_schema_texts(spec.schema)]))
            terms["name"] = stems(spec.name)
            document = tantivy.Document(**{field: " ".join(terms[field]) for field in _WEIGHTS})
            document.add_integer("place", place)
            writer.add_document(document)
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        self._searcher = index.searcher()

    def search(self, query: str, k: int) -> list[ToolSpec]:
        """The best `k` matches, or fewer. The query is plain text, with no operators."""
        if k < 1:
            return []
        clauses = [
            (Occur.Should, self._term(field, term))
            for field, terms in _terms(query).items()
            for term in dict.fromkeys(terms)
        ]
        hits = self._searcher.search(Query.boolean_query(clauses), k, count=False).hits
        ranked = [self._specs[self._searcher.doc(address)["place"][0]] for _, address in hits]
        return list({spec.name: spec for spec in (*self._named(query), *ranked)}.values())[:k]

    def _term(self, field: str, term: str) -> Query:
        query = Query.term_query(self._schema, field, term, "freq")
        return Query.boost_query(query, _WEIGHTS[field])

    def _named(self, query: str) -> Iterator[ToolSpec]:
        """In a sentence, a name that is also a plain word may be only that word."""
        mentioned = [w for w in _IDENTIFIER.findall(query) if not w.isalpha() or _HUMP.search(w)]
        for name in (query, query.strip(" \t\r\n\"'`()"), *mentioned):
            if spec := self._by_name.get(name) or self._by_name.get(name.casefold()):
                yield spec


def stems(text: str) -> list[str]:
    """The words of the text that carry meaning, without their endings."""
    return _stem.analyze(" ".join(_words(text)))


def _terms(text: str) -> dict[str, list[str]]:
    """A number in a question is mostly a value, so it counts only as part of a name."""
    words = _words(text)
    stemmed = _stem.analyze(" ".join(words))
    return {
        "name": stemmed,
        "words": [stem for stem in stemmed if not stem.isdigit()],
        "pieces": [p for word in words if not word.isdigit() for p in _slices(f"_{word}_", _PIECE)],
    }


def _words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text).encode(errors="replace").decode()
    text = _UNSPACED.sub(lambda run: f" {' '.join([*run[0], *_slices(run[0], 2)])} ", text)
    return _split.analyze(_HUMP.sub(" ", text))


def _slices(text: str, size: int) -> list[str]:
    return [text[start : start + size] for start in range(len(text) - size + 1)]


def _schema_texts(node: Any) -> Iterator[str]:
    """Parameter names, descriptions and allowed values, at every depth."""
    if isinstance(node, list):
        for part in node:
            yield from _schema_texts(part)
    elif isinstance(node, dict):
        for keyword, value in node.items():
            if keyword == "properties" and isinstance(value, dict):
                yield from value
                yield from _schema_texts(list(value.values()))
            elif keyword in ("description", "const", "enum") and not isinstance(value, dict):
                values = value if isinstance(value, list) else [value]
                yield from (text for text in values if isinstance(text, str))
            else:
                yield from _schema_texts(value)
