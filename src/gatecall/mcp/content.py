"""Results and annotations, between MCP's words and ours. Nothing is dropped without a note."""

from base64 import b64decode, b64encode
from typing import Any

import msgspec
from mcp import types

from gatecall.gate.outcome import Returned
from gatecall.state.text import as_text
from gatecall.state.values import Effect, Image
from gatecall.tools.tool import Options, Tool

# A provider refuses the whole request for an image of any other kind.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def options_from(hints: types.ToolAnnotations | None) -> Options:
    """What a server leaves unsaid means the worst, as the specification has it."""
    hints = hints or types.ToolAnnotations()
    effect: Effect = "write" if hints.destructive_hint is False else "irreversible"
    return {
        "effect": "read" if hints.read_only_hint else effect,
        "idempotent": bool(hints.idempotent_hint),
        "untrusted": hints.open_world_hint is not False,
    }


def annotations_of(tool: Tool, upstream: types.Tool | None) -> types.ToolAnnotations:
    hints = (upstream and upstream.annotations) or types.ToolAnnotations()
    return types.ToolAnnotations(
        title=(upstream and upstream.title) or hints.title,
        read_only_hint=tool.effect == "read",
        destructive_hint=tool.effect == "irreversible",
        # Our `idempotent` alone promises less: it holds under one key, and a new call has its own.
        idempotent_hint=bool(tool.idempotent and hints.idempotent_hint),
        open_world_hint=tool.untrusted,
    )


def fold_structured(result: dict[str, Any]) -> None:
    """Make text of a raw result's structured content, before the SDK spends time copying it."""
    structured, blocks = result.pop("structuredContent", None), result.get("content") or []
    if structured is not None and isinstance(blocks, list):
        if not (blocks and _only_repeats(structured, blocks)):
            blocks.append({"type": "text", "text": as_text(structured)})
        result["content"] = blocks


def returned_from(result: types.CallToolResult) -> Returned:
    parts = [_read(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    images = tuple(part for part in parts if isinstance(part, Image))
    text = "\n".join(texts)
    if not text and images:
        text = f"{len(images)} image(s) attached."
    elif not text:
        text = "The tool failed, and gave no reason." if result.is_error else as_text("")
    return Returned(text, images, result.is_error)


def result_of(text: str, images: tuple[Image, ...], *, is_error: bool) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=text)]
    content += [
        types.ImageContent(data=b64encode(image.data).decode(), mime_type=image.media_type)
        for image in images
    ]
    return types.CallToolResult(content=content, is_error=is_error)


def _read(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent():
            return block.text
        case types.ResourceLink():
            return f"[Link to {block.name}: {block.uri}] {block.description or ''}".strip()
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
            return _binary(resource.blob, resource.mime_type, resource.uri)
        case types.ImageContent() | types.AudioContent():
            return _binary(block.data, block.mime_type, block.type)
    return f"[Not shown: {block.type}]"


def _binary(encoded: str, media_type: str | None, what: str) -> str | Image:
    try:
        data = b64decode(encoded)
    except ValueError:
        return f"[Not shown: {what}, which is not valid base64]"
    if data and media_type in _IMAGE_TYPES:
        return Image(data, media_type)
    return f"[Not shown: {what}, {len(data)} bytes of {media_type or 'unknown type'}]"


def _only_repeats(structured: Any, blocks: list[Any]) -> bool:
    """Most servers send each result twice, and the model should pay for it once."""
    values = [structured]
    if isinstance(structured, dict) and structured.keys() in ({"result"}, {"content"}):
        values += structured.values()  # How the SDKs wrap what is not an object.
    texts = [str(each["text"]) for each in blocks if isinstance(each, dict) and "text" in each]
    if blocks in values or "\n".join(texts) in values:
        return True
    decoded = list(map(_decode, texts))
    return decoded in values or any(each in values for each in decoded)


def _decode(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text
