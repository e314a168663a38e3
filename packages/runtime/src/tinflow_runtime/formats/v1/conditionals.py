"""Switches and merges as If nodes.

A Switch passes its input to one of two outputs and leaves the other dead. A node with a dead input is dead too,
except for a Merge, which passes on its one live input. So each tensor has a *guard*: the outcomes of predicates on
which it is live. A Merge's inputs are guarded by opposite outcomes, and what has those guards makes up two branches.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from itertools import chain
from operator import or_
from typing import NamedTuple, TypeAlias

import numpy as np

from tinflow_env.errors import UnimplementedError
from tinflow_runtime.core import OPS, dtypes
from tinflow_runtime.formats import limits
from tinflow_runtime.formats.nodes import Body, Node, Ref, derive_name, in_order, upstream

#: Pairs of a predicate and its outcome, outermost first.
_Guard: TypeAlias = tuple[tuple[Ref, int], ...]
# The second has an index for a predicate, and any number of outputs. It is what freezing makes of a Case.
_SWITCHES = ("Switch", "_SwitchN")


class _Choice(NamedTuple):
    """A Merge, with its predicate and its input for each outcome."""

    merge: Node
    predicate: Ref
    results: tuple[Ref, ...]


def convert(nodes: list[Node], depth: int = 0) -> list[Node]:
    """Returns the nodes in order, with the merges under their names as the results of If nodes."""
    if not any(node.op in ("Switch", "Merge") for node in nodes):
        return nodes
    limits.check(depth, "NESTING", "conditionals are nested {} deep")
    return _Conditionals(nodes, depth).convert()


def live_output(name: str, index: int) -> str:
    """The node that gives one output of a Switch that no Merge follows, or fails if that output is dead."""
    return derive_name(name, f"live{index}")


class _Conditionals:
    def __init__(self, nodes: list[Node], depth: int) -> None:
        self.index: dict[str, Node] = {}
        self.depth = depth
        self.guards: dict[str, _Guard] = {}
        self.origins: dict[Ref, Ref] = {}  # What an Identity, or a chain of them, passes on.
        self.choices: list[_Choice] = []
        self.follows: dict[str, int] = {}  # The choices that each node depends on, as bits.
        self.unrepeatable: dict[str, str] = {}  # For a merge, a node that it would have to run a second time.
        self.indices: set[Ref] = set()  # The predicates that are indices.
        passed_on: dict[str, int] = {}
        for node in chain.from_iterable(map(self._with_effects_inside, nodes)):
            self.index[node.name] = node
            if node.op == "Identity" and node.inputs:
                self.origins[node.output] = self.origins.get(node.inputs[0], node.inputs[0])
            elif node.op == "_SwitchN":
                self.indices.add(self._predicate(node))
            guard = self._merge(node) if node.op == "Merge" else self._joint_guard(node)
            limits.check(len(guard), "NESTING", "conditionals are nested {} deep")
            self.guards[node.name] = guard
            self.follows[node.name] = reduce(or_, (passed_on.get(name, 0) for name in node.sources), 0)
            chosen = bool(self.choices) and self.choices[-1].merge is node
            passed_on[node.name] = self.follows[node.name] | (1 << len(self.choices) - 1 if chosen else 0)
        self.position = {name: position for position, name in enumerate(self.index)}

    def _with_effects_inside(self, node: Node) -> list[Node]:
        """A Merge may wait for effects in its branches, of which only the live ones run. Its inputs wait instead."""
        if node.op != "Merge" or not node.controls:
            return [node]
        guards, inputs, added = [set(self._guard(ref)) for ref in node.inputs], list(node.inputs), []
        for side, guard in enumerate(guards):
            common = guard.intersection(*guards)
            if waits := [name for name in node.controls if common < {*common, *self.guards.get(name, ())} <= guard]:
                added.append(Node(derive_name(node.name, f"after{side}"), "Identity", [inputs[side]], waits))
                inputs[side] = added[-1].output
        moved = {name for each in added for name in each.controls}
        return [*added, node.but(inputs=inputs, controls=[name for name in node.controls if name not in moved])]

    def _predicate(self, switch: Node) -> Ref:
        predicate = switch.expect(2)[1]
        return self.origins.get(predicate, predicate)

    def _guard(self, ref: Ref) -> _Guard:
        guard, node = self.guards.get(ref[0], ()), self.index.get(ref[0])
        return (*guard, (self._predicate(node), ref[1])) if node and node.op in _SWITCHES else guard

    def _joint_guard(self, node: Node) -> _Guard:
        guards = [*map(self._guard, node.inputs), *(self.guards.get(name, ()) for name in node.controls)]
        return tuple(dict.fromkeys(pair for guard in sorted(guards, key=len, reverse=True) for pair in guard))

    def _merge(self, node: Node) -> _Guard:
        """Notes a Merge that no other conditional encloses, and returns the guard of its result."""
        guards = [self._guard(ref) for ref in node.inputs]
        common = tuple(pair for pair in guards[0] if all(pair in guard for guard in guards)) if guards else ()
        firsts = [guard[0] for guard in guards if guard]
        if firsts and firsts[0][0] in self.indices:
            if not common and sorted(firsts) == [(firsts[0][0], outcome) for outcome in range(len(guards))]:
                results = tuple(ref for _, ref in sorted(zip(firsts, node.inputs, strict=True)))
                self.choices.append(_Choice(node, firsts[0][0], results))
        elif len(guards) == 2 and not common and firsts:
            # Tools that strip Identity nodes can leave one side, a constant, with no guard.
            side = 0 if guards[0] else 1
            predicate, outcome = guards[side][0]
            first, second = node.inputs
            self.choices.append(_Choice(node, predicate, (first, second) if side == outcome else (second, first)))
        return common

    def convert(self) -> list[Node]:
        replaced: dict[str, list[Node]] = {}
        absorbed: set[str] = set()
        for group in self._groups():
            replaced |= self._conditional(group, absorbed)
        rest = {name: node for name, node in self.index.items() if name not in replaced}
        rest |= {node.name: node for nodes in replaced.values() for node in nodes}
        kept = upstream(rest, [name for name in rest if name not in absorbed])
        merged = [new for name, node in self.index.items() if name in kept for new in replaced.get(name, [node])]
        return in_order(new for node in merged for new in self._unmerged(node))

    def _branch(self, choices: list[_Choice], outcome: int) -> Iterator[Node]:
        """The nodes that compute the merges' inputs and are live only on this outcome."""
        pair = choices[0].predicate, outcome
        pending, seen = [choice.results[outcome][0] for choice in choices], set()
        while pending:
            if (name := pending.pop()) not in seen and pair in self.guards.get(name, ()):
                seen.add(name)
                pending += self.index[name].sources
                yield self.index[name]

    def _groups(self) -> list[list[_Choice]]:
        """Joins the merges that share work. The others stay apart, so that a run pays only for those it needs.

        A merge cannot join one that it depends on, as those of a gradient do. It repeats the work instead.
        """
        groups = [[choice] for choice in self.choices]
        leaders = list(range(len(groups)))
        members = [1 << number for number in leaders]
        owners: dict[tuple[str, Ref], int] = {}

        def leader(number: int) -> int:
            while leaders[number] != number:
                number = leaders[number]
            return number

        for number, choice in enumerate(self.choices):
            pending = [name for name, _ in choice.results]
            while pending:
                name, ours = pending.pop(), leader(number)
                if not self._is_work(name, choice.predicate):
                    continue
                theirs = leader(owners.get((name, choice.predicate), number))
                if (name, choice.predicate) not in owners or self.follows[choice.merge.name] & members[theirs]:
                    if theirs != ours and _cannot_repeat(self.index[name]):
                        self.unrepeatable[choice.merge.name] = name
                    owners[name, choice.predicate] = number
                    pending += self.index[name].sources
                elif theirs != ours:
                    leaders[ours], members[theirs] = theirs, members[theirs] | members[ours]
                    groups[theirs] += groups[ours]
        return [group for number, group in enumerate(groups) if leaders[number] == number]

    def _is_work(self, name: str, predicate: Ref) -> bool:
        """Whether a node is in a branch, and is more than the Identity for which all its constants wait."""
        if not any(predicate == tested for tested, _ in self.guards.get(name, ())):
            return False
        node = self.index[name]
        return node.op != "Identity" or bool(node.controls) or any(self.guards.get(key) for key in node.sources)

    def _conditional(self, choices: list[_Choice], absorbed: set[str]) -> dict[str, list[Node]]:
        """The nodes that take the place of each Merge in a group."""
        predicate, name = choices[0].predicate, derive_name(choices[0].merge.name, "if")
        arguments: dict[Ref, None] = {}
        controls = [control for choice in choices for control in choice.merge.controls]

        def through_switch(ref: Ref, inside: dict[str, Node]) -> Ref:
            node = self.index.get(ref[0])
            if ref[0] not in inside:
                if node and node.op in _SWITCHES and self._predicate(node) == predicate:
                    absorbed.add(node.name)
                    ref = node.inputs[0]
                arguments[ref] = None
            return ref

        parts = []
        for outcome in range(len(choices[0].results)):
            inside = {node.name: node for node in self._branch(choices, outcome)}
            absorbed.update(inside)
            nodes = [
                inside[key].but(inputs=[through_switch(ref, inside) for ref in inside[key].inputs])
                for key in sorted(inside, key=self.position.__getitem__)
            ]
            outside = [key for node in nodes for key in node.controls if key not in inside]
            controls += [key for key in outside if key not in self.index or self.index[key].op not in _SWITCHES]
            results = [through_switch(choice.results[outcome], inside) for choice in choices]
            parts.append((convert(nodes, self.depth + 1), results))
        bodies = tuple(Body(f"{name}{outcome}", list(arguments), *part) for outcome, part in enumerate(parts))
        if predicate in self.indices:
            node = Node(name, "Case", [predicate, *arguments], controls, branches=bodies)
            replaced = {c.merge.name: [c.merge.but("Identity", [(name, index)])] for index, c in enumerate(choices)}
        else:
            node = Node(name, "If", [predicate, *arguments], controls, then_branch=bodies[1], else_branch=bodies[0])
            replaced = {choice.merge.name: _results(choice, (name, index)) for index, choice in enumerate(choices)}
        for repeated in filter(None, map(self.unrepeatable.get, replaced)):
            node.attrs["problem"] = UnimplementedError(f"{repeated!r} is used both inside its conditional and after it")
        replaced[choices[0].merge.name].insert(0, node)
        return replaced

    def _unmerged(self, node: Node) -> list[Node]:
        """Rewrites a node that is in no If. Where it would be dead, running it is an error."""
        if any(name in self.index and self.index[name].op == "Switch" for name, _ in node.inputs):
            is_switch = {name for name, _ in node.inputs if name in self.index and self.index[name].op == "Switch"}
            node = node.but(inputs=[(live_output(*ref), 0) if ref[0] in is_switch else ref for ref in node.inputs])
        if node.op == "Switch":
            return _checked_switch(node)
        if node.op != "Merge":
            return [node]
        if len(node.inputs) == 1 or (node.inputs and not any(map(self._guard, self.index[node.name].inputs))):
            index = node.helper("index", "Const", value=np.zeros((), np.int32), dtype=dtypes.int32)
            return [index, node.but("IdentityN", [node.inputs[0], index.output])]
        return [node.but(problem=UnimplementedError(f"{node.name!r} does not merge the two sides of one predicate"))]


def _cannot_repeat(node: Node) -> bool:
    return node.op in OPS and OPS[node.op].stateful and node.op not in ("Assert", "ReadVariableOp", "ResourceGather")


def _results(choice: _Choice, value: Ref) -> list[Node]:
    """A Merge gives the live value, and that input's position."""
    merge = choice.merge
    flag = merge.helper(
        "flag", "Identity" if choice.results[1] == merge.inputs[1] else "LogicalNot", [choice.predicate]
    )
    index = merge.helper("index", "Cast", [flag.output], DstT=dtypes.int32)
    return [flag, index, merge.but("IdentityN", [value, index.output])]


def _checked_switch(node: Node) -> list[Node]:
    data, predicate = node.expect(2)
    text = np.array(f"a tensor is needed from the dead side of the Switch {node.name!r}".encode(), object)
    message = node.helper("message", "Const", value=text, dtype=dtypes.string)
    negated = node.helper("negated", "LogicalNot", [predicate])
    nodes = [message, negated, node.but("IdentityN", [data, data])]
    for index, live in enumerate((negated.output, predicate)):
        check = node.helper(f"check{index}", "Assert", [live, message.output])
        nodes += [check, Node(live_output(node.name, index), "Identity", [data], [check.name])]
    return nodes
