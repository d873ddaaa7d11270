"""The checks of OpInfo's entries. The suite holds one template for each form, and its cases are made on demand.

So a run that selects none of them never imports OpInfo, and a new worker need not collect them again.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from _pytest.mark.expression import Expression

from torchvet.plugin.settings import Settings
from torchvet.results.cases import TEMPLATES
from torchvet.results.vocabulary import AREAS
from torchvet.runner.messages import Check, labelled
from torchvet.testing.operators.catalogue import Entry, cases

# As words of `-k`, these are part of no entry's name. "tensors" is.
_NOT_IN_CASES = frozenset(AREAS) - {"tensors"}
_MOST_UNKNOWN_WORDS = 8


class Expansion:
    """One backend's checks, with cases in the place of templates."""

    def __init__(
        self, checks: Sequence[Check], entries: Callable[[], list[Entry]], settings: Settings, label: str | None = None
    ) -> None:
        self._settings = settings
        self._label = label
        templates = {check.id: check for check in checks if check.id in TEMPLATES}
        wanted = {name: template for name, template in templates.items() if self._may_select(template)}
        made = [
            replace(template, id=case.id, nodeid=f"{template.nodeid}[{case.label}]", level=level)
            for case, level in (cases(entries()) if wanted else ())
            if (template := wanted.get(case.template))
        ]
        first = next((place for place, check in enumerate(checks) if check.id in templates), len(checks))
        others = [check for check in checks if check.id not in templates]
        # Making pytest items of 25,000 cases takes seconds, so those that pytest would deselect get none.
        selected = {case.id: case for case in made if self._selects(case)}
        self.to_collect = [*others[:first], *selected.values(), *others[first:]]
        # A template that was not expanded stands for all its cases.
        self.uncollected = [template for name, template in templates.items() if name not in wanted]
        self.uncollected += [case for case in made if case.id not in selected]

    def _selects(self, case: Check) -> bool:
        if not self._settings.selects(case, labelled(case.nodeid, self._label)):
            return False
        keyword = self._settings.option.keyword
        return not keyword or _holds(keyword, lambda word: self._has_word(case, word))

    def _may_select(self, template: Check) -> bool:
        settings = self._settings
        if settings.areas and template.area not in settings.areas:
            return False
        if not settings.targets.reaches_into(template):
            return False
        if not _holds(settings.option.markexpr, template.markers.__contains__):
            return False
        words = _words(settings.option.keyword)
        present = {word for word in words if self._has_word(template, word)}
        unknown = [word for word in words - present if not _names_no_case(word, template)]
        if len(unknown) > _MOST_UNKNOWN_WORDS:
            return True
        guesses = (itertools.compress(unknown, mask) for mask in itertools.product((0, 1), repeat=len(unknown)))
        return any(_holds(settings.option.keyword, present.union(guess).__contains__) for guess in guesses)

    def _has_word(self, check: Check, word: str) -> bool:
        """As pytest's `-k` sees it."""
        path, _, name = check.nodeid.partition("::")
        names = (check.id, path.rpartition("/")[2], labelled(name, self._label), *check.markers)
        return any(word.lower() in name.lower() for name in names)


def _names_no_case(word: str, template: Check) -> bool:
    function = template.id.partition("::")[2]
    return word in _NOT_IN_CASES or (word.startswith("test_") and not word.startswith(f"{function}["))


@cache
def _compiled(expression: str) -> Expression | None:
    try:
        return Expression.compile(expression) if expression.strip() else None
    except Exception:  # pytest will report it; the error's type varies with its release
        return None


def _holds(expression: str, is_true: Callable[[str], bool]) -> bool:
    compiled = _compiled(expression)
    return compiled is None or compiled.evaluate(lambda word, /, **_: is_true(word))


def _words(expression: str) -> set[str]:
    return set(expression.replace("(", " ").replace(")", " ").split()) - {"and", "or", "not"}
