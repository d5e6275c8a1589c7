"""Short synthetic tales, generated from the grammars in `corpora/`.

In a template, `{rule}` expands one of a rule's alternatives, and `{hero.word}` reads a column of the table row that
`hero` stands for. A cell may name a row of the table that shares its column's name, as in `{hero.gender.they}`, and
may hold alternatives between bars. The `cast` is drawn once for a tale; other tables once for each line.
"""

import random
import re
import tomllib
from importlib import resources
from typing import Any

SPLITS = {"train": 2500, "valid": 100, "test": 100}
SLOT = re.compile(r"\{([\w.]+)\}")
PARTICLE = re.compile(r"(.)\((\w*)/(\w*)\)")


class Storyteller:
    def __init__(self, grammar: str, seed: str) -> None:
        data = tomllib.loads(resources.files("w2vrnn.corpora").joinpath(grammar).read_text("utf-8"))
        self.rules = data["rules"]
        self.cast = data["cast"]
        self.random = random.Random(seed)
        self.tables = {
            name: {row[0]: dict(zip(table[0], row)) for row in table[1:]} for name, table in data["tables"].items()
        }
        self.rows = {name: list(table.values()) for name, table in self.tables.items()}

    def pick(self, options: list[Any]) -> Any:
        return options[int(self.random.random() * len(options))]  # only random() is the same in every Python

    def tale(self) -> list[str]:
        cast = {role: self.pick(self.rows[table]) for role, table in self.cast.items()}
        lines = [self.expand(f"{{{rule}}}", dict(cast)) for rule in self.pick(self.rules["tale"]).split()]
        return [PARTICLE.sub(_korean_particle, line[0].upper() + line[1:]) for line in lines]

    def expand(self, template: str, rows: dict[str, dict[str, str]]) -> str:
        def fill(slot: re.Match[str]) -> str:
            name, *columns = slot[1].split(".")
            if not columns:
                return self.expand(self.pick(self.rules[name]), rows)
            row = rows.get(name) or rows.setdefault(name, self.pick(self.rows[name]))
            for link in columns[:-1]:
                row = self.tables[link][row[link]]
            return self.pick(row[columns[-1]].split("|"))

        return SLOT.sub(fill, template)


def _korean_particle(match: re.Match[str]) -> str:
    """`왕(은/는)`: the first form follows a syllable that ends in a consonant."""
    ends_in_consonant = (ord(match[1]) - 0xAC00) % 28 != 0
    return match[1] + match[2 if ends_in_consonant else 3]


def split(grammar: str, role: str) -> list[str]:
    """The lines of the train, valid or test tales; the same on every call."""
    teller = Storyteller(grammar, role)
    return [line for _ in range(SPLITS[role]) for line in teller.tale()]
