"""What readers need of the flat columns, as the source's footer keys and published files tell."""

from __future__ import annotations

import glob
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import ColumnRule, Settings
from mapflat.flatten.paths import Path
from mapflat.flatten.survey import Role
from mapflat.parquet.schema import Node, Place, dotted
from mapflat.targets.formats import rules_for
from mapflat.targets.types import sql_type


class Needs(Struct, frozen=True):
    """What flattening must respect so that the readers of a dataset keep working."""

    # Fields such as a geometry, which mean nothing to their readers once they are taken apart.
    indivisible: tuple[Place, ...] = ()
    # By column: the categories that each chunk must list, since pandas takes them from there.
    categories: dict[str, tuple[bytes, ...]] = {}
    # The published lists that the default would now flatten another way: each one's key field,
    # or False for one that goes by index.
    key_fields: dict[Place, str | bool] = {}

    def with_rules(self, settings: Settings, root: Node) -> Settings:
        """The settings with `key_fields`, and the rule `keep` for each indivisible field.

        The user's own rules go first, and nothing is kept that the target cannot hold.
        """
        if not self.indivisible and not self.key_fields:
            return settings
        target = rules_for(settings)
        rules = dict(settings.columns)

        def add_rule(place: Place, **changes: Any) -> None:
            pattern = glob.escape(dotted(place))
            rules[pattern] = replace(rules.get(pattern, ColumnRule()), **changes)

        for place, node in root.walk():
            if place not in self.indivisible or node.kind == "leaf":
                continue
            has_own_action = settings.rule(dotted(place)).action
            fits_target = not target or sql_type(target, node)
            if fits_target and not has_own_action:
                add_rule(place, action="keep")
        for place, key_field in self.key_fields.items():
            if settings.rule(dotted(place)).key_field is None:
                add_rule(place, key_field=key_field)
        return replace(settings, columns=rules)

    def categories_of(self, table: str, path: Path, role: Role) -> tuple[bytes, ...]:
        """The categories of a flat column. Only the source's top-level columns have any."""
        if table or role != "value" or len(path) != 1:
            return ()
        return self.categories.get(str(path[0]), ())
