"""Frames as While nodes.

In TF1 a loop variable enters a frame, merges with its value from the last iteration, and is switched by the loop's
condition either into the body or out of the frame:

    Enter -> Merge -> Switch -> Exit
               ^        `-> body -> NextIteration
               `-----------------------'
"""

from __future__ import annotations

from collections import defaultdict

from tinflow_env.errors import UnimplementedError
from tinflow_runtime.core import OPS
from tinflow_runtime.formats import limits
from tinflow_runtime.formats.nodes import Body, Node, derive_name, in_order, upstream
from tinflow_runtime.formats.v1 import conditionals

_Frame = tuple[str, ...]
_PLUMBING = ("Enter", "Exit", "LoopCond", "Merge", "NextIteration", "Switch", "_SwitchN")


def convert(nodes: list[Node]) -> list[Node]:
    """Returns the nodes outside all frames, in order, with a While for each loop and its exits under their names."""
    if not any(node.op == "Enter" for node in nodes):
        return nodes
    frames = _by_frame(nodes)
    for frame in sorted(frames, key=len, reverse=True)[:-1]:
        frames[frame[:-1]] += _convert_frame(frame[-1], {node.name: node for node in frames[frame]})
    return in_order(frames[()])


def _by_frame(nodes: list[Node]) -> dict[_Frame, list[Node]]:
    frames: dict[_Frame, list[Node]] = defaultdict(list, {(): []})
    gives_to: dict[str, _Frame] = {}
    for node in nodes:
        frame = max((gives_to.get(name, ()) for name in node.sources), key=len, default=())
        if node.op == "Enter":
            frame = (*frame, str(node.get("frame_name")))
            limits.check(len(frame), "NESTING", "loops are nested {} deep")
        frames[frame].append(node)
        gives_to[node.name] = frame[:-1] if node.op == "Exit" else frame
    return frames


def _convert_frame(name: str, frame: dict[str, Node]) -> list[Node]:
    # A training graph adds variables to a loop, which record for the backward pass in ops that we do not run.
    # They get a While of their own, so that the others can run without them.
    users = defaultdict(list)
    for node in frame.values():
        for source in node.sources:
            users[source].append(node.name)
    pending = [node.name for node in frame.values() if _is_blocked(node)]
    blocked = set(pending)
    while pending:
        pending += (fresh := set(users[pending.pop()]) - blocked)
        blocked |= fresh
    exits = [node for node in frame.values() if node.op == "Exit"]
    converted = []
    for is_blocked in (False, True):
        if group := [node for node in exits if (node.name in blocked) == is_blocked]:
            try:
                converted += [node.but(blocked=is_blocked) for node in _loop(name, frame, group)]
            except UnimplementedError as error:
                converted += [node.but(None, (), (), problem=error, blocked=True) for node in group]
    return converted


def _is_blocked(node: Node) -> bool:
    return node.attrs.get("blocked") or (node.op not in OPS and node.op not in _PLUMBING)


def _loop(name: str, frame: dict[str, Node], exits: list[Node]) -> list[Node]:
    needed = upstream(frame, [node.name for node in exits])
    frame = {key: node for key, node in frame.items() if key in needed}

    def producer(node: Node, op: str) -> Node | None:
        return next((frame[key] for key, _ in node.inputs if key in frame and frame[key].op == op), None)

    def required(node: Node, op: str) -> Node:
        if (found := producer(node, op)) is None:
            raise UnimplementedError(f"in the loop {name!r}, node {node.name!r} ({node.op}) has no {op} as an input")
        return found

    merges = [node for node in frame.values() if node.op == "Merge" and producer(node, "NextIteration")]
    entries = [required(merge, "Enter") for merge in merges]
    entered = {node.name for node in entries}
    invariants = [node for node in frame.values() if node.op == "Enter" and node.name not in entered]
    parameters = [node.output for node in (*merges, *invariants)]
    position = {key: index for index, (key, _) in enumerate(parameters)}

    inside = {}
    for key, node in frame.items():
        if node.op in ("LoopCond", "NextIteration"):
            inside[key] = node.but("Identity")
        elif node.op == "Switch" and producer(node, "LoopCond"):
            inside[key] = node.but("IdentityN", [node.inputs[0]] * 2)
        elif key not in position and node.op not in ("Enter", "Exit"):
            inside[key] = node

    def function(role: str, results: list[Node]) -> Body:
        used = upstream(inside, [node.name for node in results])
        nodes = conditionals.convert(in_order(node for key, node in inside.items() if key in used))
        return Body(f"{name}/{role}", parameters, nodes, [node.output for node in results])

    switches = [required(node, "Switch") for node in exits]
    loop = Node(
        derive_name(exits[0].name, "while"),
        "While",
        [node.expect(1)[0] for node in (*entries, *invariants)],
        [control for node in (*entries, *invariants) for control in node.controls],
        cond=function("cond", [required(switches[0], "LoopCond")]),
        body=function("body", [*(required(merge, "NextIteration") for merge in merges), *invariants]),
    )
    results = [(loop.name, position.get(required(switch, "Merge").name, -1)) for switch in switches]
    return [loop, *(node.but("Identity", [result], []) for node, result in zip(exits, results, strict=True))]
