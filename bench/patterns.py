"""Finds few and short patterns that match the names of some functions, and little else.

A pattern is a name's lead, then identifiers in order. It has no hash, so it outlasts a new compiler or dependency.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# Sets of functions are integers, in which each has a bit for this much of its code.
BYTES_IN_A_BIT = 128
# What a pattern may match of other code: so many bits, and this share of what it was meant for.
SPARE_BITS, SPARE_SHARE = 3, 0.1
# An identifier follows its length. The other two are what tells namesakes apart, and a reference back.
PART = re.compile(r"([1-9]\d*)_?|Cs[0-9a-zA-Z]{8,11}_|[sB][0-9a-zA-Z]{0,3}_")
# It says what kind of function it is. Without it, the linker would take five times as long.
LEAD = re.compile(r"\.text[a-z.]*_[A-Za-rt-z]*s?")

Pattern = tuple[str, ...]


@dataclass(frozen=True)
class Function:
    section: str
    size: int


def identifiers(name: str) -> Iterator[str]:
    """After its lead, each with its length before it, as Rust mangles them."""
    yield from LEAD.findall(name)[:1]
    at = 0
    while found := PART.search(name, at, len(name.partition(".llvm.")[0])):
        at = found.end() + int(found[1] or 0)
        if re.fullmatch(r"[a-zA-Z_]\w*", name[found.end() : at]):
            yield name[found.start() : at]


def matches(pattern: Pattern, name: str) -> bool:
    at = 0
    for part in pattern:
        if (at := name.find(part, at)) < 0:
            return False
        at += len(part)
    return True


class Program:
    def __init__(self, functions: list[Function]) -> None:
        self.places: dict[Function, range] = {}
        self.users: dict[str, list[Function]] = {}
        self.sets: dict[str, int] = {}
        self.placed: set[Function] = set()
        self.bits = 0
        for function in functions:
            start, self.bits = self.bits, self.bits + 1 + function.size // BYTES_IN_A_BIT
            self.places[function] = range(start, self.bits)

    def set_of(self, functions: list[Function]) -> int:
        found = bytearray(self.bits // 8 + 1)
        for bit in (bit for it in functions for bit in self.places[it]):
            found[bit // 8] |= 1 << bit % 8
        return int.from_bytes(found, "little")

    def having(self, part: str) -> int:
        if part not in self.sets:
            # The linker finds `4Task` in `14TaskDefinition` too.
            self.users[part] = [it for it in self.places if part in it.section]
            self.sets[part] = self.set_of(self.users[part])
        return self.sets[part]

    def pattern_of(self, function: Function, wanted: int, others: int) -> Pattern:
        """Adds the identifier that helps most, until little of `others` is matched."""
        parts, chosen = list(identifiers(function.section)), [0]
        matched = (wanted | others) & self.having(parts[0])

        def merit(at: int) -> tuple[bool, float]:
            left = matched & self.having(parts[at])
            good, bad = (left & wanted).bit_count(), (left & others).bit_count()
            is_enough = bad <= SPARE_BITS + SPARE_SHARE * good
            return is_enough, good - bad if is_enough else good / bad

        while rest := [at for at, it in enumerate(parts) if matched & self.having(it) != matched]:
            (is_enough, _), best = max((merit(at), at) for at in rest)
            chosen.append(best)
            matched &= self.having(parts[best])
            if is_enough:
                break
        return tuple(parts[at] for at in sorted(chosen))

    def cover(self, functions: set[Function]) -> list[Pattern]:
        """Of those that no earlier call has covered."""
        patterns, left = [], functions - self.placed
        wanted = self.set_of(list(left))
        others = self.set_of([it for it in self.places if it not in left and it not in self.placed])
        for function in sorted(left, key=lambda it: (len(it.section), it.section)):
            if function not in self.placed:
                found = self.pattern_of(function, wanted, others)
                rarest = min((self.users[part] for part in found), key=len)
                taken = [it for it in rarest if matches(found, it.section)]
                self.placed.update(taken)
                unplaced = ~self.set_of(taken)
                wanted, others = wanted & unplaced, others & unplaced
                patterns.append(found)
        return sorted(patterns)
