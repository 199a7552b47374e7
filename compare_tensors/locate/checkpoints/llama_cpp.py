"""What llama.cpp's convert_hf_to_gguf.py makes of each tensor of a Hugging Face checkpoint.

The names come from the gguf package. The rest is by the converter's `modify_tensors` for each architecture.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from compare_tensors.core.tensor import Shape, TensorSet
from compare_tensors.core.wording import listed, printable
from compare_tensors.locate.checkpoints.links import Conversion, can_change, shapes_of
from compare_tensors.locate.checkpoints.settings import Settings
from compare_tensors.match.names import family_of, layer_of
from compare_tensors.results.checkpoints import (
    Change,
    Interleaved,
    Link,
    NegatedExp,
    Part,
    Piece,
    PlusOne,
    Regrouped,
    Transposed,
)

EMBEDDINGS, HEAD, POSITIONS = "token_embd.weight", "output.weight", "position_embd.weight"

_PERMUTED = "arcee deepseek granite granitemoe llama llama-embed minicpm mistral3 olmo smollm3 xverse"
_PLUS_ONE = "gemma gemma2 gemma3 gemma-embedding nemotron"
_REGROUPED = "bloom falcon gptneox"
_OTHERS = (
    "bert chatglm codeshell cohere2 command-r dots1 exaone exaone4 glm4moe gpt2 mamba modern-bert mpt olmo2 "
    "olmoe orion phi2 phi3 phimoe qwen qwen2 qwen2moe qwen2vl qwen3 qwen3moe qwen3vl seed_oss stablelm starcoder "
    "starcoder2 t5 t5encoder"
)
KNOWN = frozenset(f"{_PERMUTED} {_PLUS_ONE} {_REGROUPED} {_OTHERS}".split())

# Buffers that llama.cpp works out again, BERT's heads for training, and the towers that go in a file of their own.
_DROPPED = re.compile(
    r"\.(inv_freq|attn\.bias|attention\.bias|masked_bias|position_ids)$|(^|\.)pooler\.dense\."
    r"|^(cls\.(predictions|seq_relationship)|vocab_(transform|layer_norm|projector))\."
    r"|(^|\.)(vision_tower|vision_model|visual|audio_tower|multi_modal_projector)\."
)
_FROM_SETTINGS = ("rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight")
_EXPERT = re.compile(r"(?<=\.experts)\.(\d+)(?=\.)")
_GATE_AND_UP = re.compile(r"\.(experts\.gate_up_proj|block_sparse_moe\.input_linear)(\.weight)?$")
_RESPELLINGS = (
    (r"language_model\.", ""),
    (r"\.gamma$", ".weight"),
    (r"\.beta$", ".bias"),
    (r"^(en|de)coder\.embed_tokens\.", "shared."),
    (r"^classifier\.(?=weight|bias)", "classifier.out_proj."),
    (r"\.experts\.down_proj$", ".experts.down_proj.weight"),
    (r"\.block_sparse_moe\.experts\.", ".feed_forward.experts."),
    (r"\.block_sparse_moe\.router\.weight$", ".block_sparse_moe.router.layer.weight"),
    (r"e_score_correction_bias$", "e_score_correction.bias"),
)


def conversion_to(gguf: TensorSet, source: TensorSet, settings: Settings, is_reversed: bool) -> Conversion | None:
    """None if `source` does not have names that the converter would change."""
    if (gguf_name := _name_map(settings.architecture, gguf)) is None:
        return None
    converter = _Converter(settings, gguf_name, shapes_of(source), shapes_of(gguf))
    links = [link for name in source for link in converter.links(name) if link.target.name in gguf]
    if all(link.source.name == link.target.name for link in links):
        return None
    links = [replace(link, is_reversed=is_reversed) for link in _with_ties(links, gguf)]
    sources = {link.source.name for link in links}
    dropped = tuple(name for name in source if name not in sources and _DROPPED.search(name))
    made = tuple(name for name in _FROM_SETTINGS if name in gguf and name not in source)
    trimmed = tuple(converter.trimmed)
    notes = []
    if families := [*dict.fromkeys(map(family_of, dropped)), *trimmed]:
        notes.append(f"Left out, as the converter leaves them out: {printable(listed(families))}.")
    if made:
        notes.append(f"Left out, as the converter makes them from the configuration: {listed(made)}.")
    left_out = (made, dropped + trimmed) if is_reversed else (dropped + trimmed, made)
    lacks_heads = not settings.heads and settings.architecture in f"{_PERMUTED} {_REGROUPED}".split()
    is_complete = settings.architecture in KNOWN and not lacks_heads
    return Conversion(tuple(links), left_out, settings.architecture, is_complete, notes=tuple(notes))


def _name_map(architecture: str, side: TensorSet) -> Callable[[str], str | None] | None:
    import gguf

    kind = next((kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture), None)
    if kind not in gguf.MODEL_TENSORS:
        return None
    names = gguf.get_tensor_name_map(kind, 1)  # one block stands for all, so that no number in the file sets a size

    def gguf_name(name: str) -> str | None:
        for pattern, replacement in _RESPELLINGS:
            name = re.sub(pattern, replacement, name)
        layer = re.search(r"(?<![^.])\d+(?=\.)", name)
        first = f"{name[: layer.start()]}0{name[layer.end() :]}" if layer else name
        inner = first.partition(".")[2]
        spellings = (first, inner, f"model.{first}", f"transformer.{first}", inner.partition(".")[2])
        mapped = filter(None, (names.get_name(spelling, (".weight", ".bias")) for spelling in spellings))
        found = [each.replace("blk.0.", f"blk.{layer[0]}.") for each in mapped] if layer else list(mapped)
        return next((each for each in found if each in side and ("blk." in each) == bool(layer)), None)

    return gguf_name


@dataclass
class _Converter:
    settings: Settings
    gguf_name: Callable[[str], str | None]
    sources: Mapping[str, Shape]
    targets: Mapping[str, Shape]

    def __post_init__(self) -> None:
        self.trimmed: list[str] = []  # the rows of a table that the converter cuts off

    def links(self, name: str) -> Iterator[Link]:
        shape = self.sources.get(name, ())
        if _GATE_AND_UP.search(name) and len(shape) == 3 and (layer := layer_of(name)):
            half = shape[1] // 2
            yield Link(Piece(name), Piece(f"blk.{layer[0]}.ffn_gate_up_exps.weight"))
            yield Link(Piece(name, Part(1, 0, half)), Piece(f"blk.{layer[0]}.ffn_gate_exps.weight"))
            yield Link(Piece(name, Part(1, half, shape[1])), Piece(f"blk.{layer[0]}.ffn_up_exps.weight"))
        elif (expert := _EXPERT.search(name)) and (target := self.gguf_name(_EXPERT.sub("", name))):
            if (at := int(expert[1])) < next(iter(self.targets.get(target, ())), 0):
                yield Link(Piece(name), Piece(target, Part(0, at, at + 1)))
        elif target := self.gguf_name(name):
            change = self._change(name, shape) if shape else None
            yield Link(
                Piece(name, self._kept(name, target)), Piece(target), change if can_change(shape, change) else None
            )
        elif name.endswith(("lm_head.weight", "embed_out.weight")):  # llama.cpp then reads the embeddings
            yield Link(Piece(name), Piece(EMBEDDINGS), is_tied=True)

    def _change(self, name: str, shape: Shape) -> Change | None:
        architecture, heads, key_heads = self.settings.architecture, self.settings.heads, self.settings.key_heads
        if architecture in _PERMUTED.split() and heads and re.search(r"\.[qk]_proj\.(weight|bias)$", name):
            queries = self.sources.get(name.replace(".k_proj.", ".q_proj."))  # a key head is as large as theirs
            return Interleaved(queries[0] // heads if queries else shape[0] // key_heads)
        if architecture in _PLUS_ONE.split() and name.endswith("norm.weight"):
            return PlusOne()
        if architecture in _REGROUPED.split() and heads and ".query_key_value." in name:
            return Regrouped(key_heads, heads // key_heads)
        if architecture == "gpt2" and name.endswith((".c_attn.weight", ".c_proj.weight", ".c_fc.weight")):
            return Transposed((1, 0))
        return NegatedExp() if name.endswith(".A_log") else None

    def _kept(self, name: str, target: str) -> Part | None:
        """RoBERTa's positions start after its padding index, and Gemma 3's vocabulary is padded."""
        rows, kept = (next(iter(shape), 0) for shape in (self.sources.get(name, ()), self.targets.get(target, ())))
        if (
            target == POSITIONS
            and self.settings.architecture == "bert"
            and 0 < rows - kept <= self.settings.most_offset
        ):
            self.trimmed.append(f"{name}[0:{rows - kept}]")
            return Part(0, rows - kept, rows)
        if target == EMBEDDINGS and self.settings.architecture == "gemma3" and rows > kept == self.settings.tokens:
            self.trimmed.append(f"{name}[{kept}:{rows}]")
            return Part(0, 0, kept)
        return None


def _with_ties(links: list[Link], gguf: TensorSet) -> list[Link]:
    """A checkpoint that ties its head to its embeddings may store them once, and so may a GGUF file."""
    embeddings = next((link for link in links if link.target.name == EMBEDDINGS and not link.is_tied), None)
    uses = Counter(link.target for link in links)
    if embeddings is None:
        return links
    if HEAD in gguf and Piece(HEAD) not in uses:
        links = [*links, replace(embeddings, target=Piece(HEAD), is_tied=True)]
    return [
        replace(link, is_tied=True) if link.target == embeddings.target and link is not embeddings else link
        for link in links
    ]
