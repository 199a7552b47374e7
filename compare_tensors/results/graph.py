"""What a comparison along a model's graph found."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from compare_tensors.results import Finding, TensorResult
from compare_tensors.results.runtimes import RuntimeUse


@dataclass(frozen=True)
class SourceLine:
    """Where a node came from in the user's PyTorch code."""

    module: str = ""
    file: str = ""
    line: int | None = None
    call: str = ""


class WrongSide(StrEnum):
    """By the specification and exact arithmetic."""

    CANDIDATE = "candidate"
    REFERENCE = "reference"
    DISPUTED = "disputed"  # the authorities themselves differ


@dataclass(frozen=True)
class Culprit:
    nodes: tuple[str, ...]  # one node, or the smallest span that the data allows
    op_type: str
    findings: tuple[Finding, ...]
    replay: TensorResult | None = None  # its output on the other side's own inputs, against that side's output
    source: SourceLine | None = None
    span: int = 1  # how many nodes it may be; `nodes` may name one by more, such as the function that it is in
    dump_next: tuple[str, ...] = ()  # tensors that would narrow a span down
    wrong_side: WrongSide | None = None
    reaches_unseen: bool = field(default=False, repr=False)  # an output that it feeds was not judged
    is_replay_right: bool = field(default=False, repr=False)  # exact arithmetic bears the replay out


@dataclass(frozen=True)
class Step:
    """One node in order of execution, with errors in relative L2; None where it was not measured."""

    node: str
    op_type: str
    tensor: str
    added: float | None
    accumulated: float | None
    culprit: bool = False
    share: float | None = None  # of the squared error at the outputs, in a lossy comparison
    share_estimated: bool = False  # it was measured together with its neighbours


@dataclass(frozen=True)
class Repro:
    """A folder that holds a minimal model of one fault, with its data."""

    folder: Path
    nodes: tuple[tuple[str, str], ...]  # the name and operator of each
    tensor: str
    findings: tuple[Finding, ...]
    roles: tuple[str, str]  # of onnxruntime, and of the other side
    version: str  # onnxruntime's
    command: str  # which shows the fault again


class Trap(StrEnum):
    """Why the runs differ where no node is at fault. The values are those of the JSON."""

    NONE = ""
    OUTPUT_ORDER = "the outputs are in another order"
    TRAINING = "the module is in training mode"
    ONLY_TRAINING = "the module is in training mode; in evaluation mode it matches"
    FAST_PATH = "the module takes a fast path in plain inference that it does not take when traced or exported"
    VARIES = "the torch module differs between two runs"  # which shows no difference between the sides


@dataclass(frozen=True)
class GraphResult:
    nodes: int
    checked: int
    culprits: tuple[Culprit, ...]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...] = ()  # those of the comparison's tensors that are the model's outputs
    precision: str = "fp32"  # the coarsest at which a node was judged
    ties: tuple[str, ...] = ()  # nodes whose other choice among equals leads to the outputs that differ
    inherited_from: tuple[str, ...] = ()  # tensors that were left out, whose error reaches chosen ones
    unrunnable: str = ""  # the model, if any, that its runtime cannot run on these inputs
    trap: Trap = Trap.NONE
    runtime: RuntimeUse | None = None  # the one that we drove
    lacks_output: bool = field(default=False, repr=False)  # a side does, and --common does not allow it
    has_run_fault: bool = field(default=False, repr=False)  # a cause of the whole run, which nothing has accepted
    repros: tuple[Repro, ...] = field(default=(), repr=False)
    is_port: bool = field(default=False, repr=False)  # the nodes are the operators that a torch module ran

    @property
    def has_fault(self) -> bool:
        is_trapped = self.trap not in (Trap.NONE, Trap.VARIES)
        return bool(self.culprits or self.inherited_from) or self.lacks_output or self.has_run_fault or is_trapped
