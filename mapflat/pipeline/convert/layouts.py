"""Finding the layout that the rows call for, by flattening them under a guess and correcting it."""

from __future__ import annotations

from mapflat.flatten.column_planner import plan_columns
from mapflat.flatten.columns import FlatTable
from mapflat.flatten.growth import published_places
from mapflat.flatten.key_text import MOST_IN_A_TABLE, text_length
from mapflat.flatten.layout import Overflow, decide, follows
from mapflat.flatten.survey import Survey
from mapflat.flatten.tables import Table
from mapflat.pipeline.convert.spec import Layouts, Surveys
from mapflat.pipeline.discover.published import PublishedSchema


class LayoutSearch:
    """Flatten under `layouts` and pass the surveys to `settle`, until that gives the tables."""

    def __init__(
        self, tables: list[Table], published: PublishedSchema | None, sampled: Surveys | None = None
    ) -> None:
        self._tables = tables
        self._staying = {
            table.name: published.staying_columns(table) if published else None for table in tables
        }
        self._places = {
            name: published_places(staying) if staying else {}
            for name, staying in self._staying.items()
        }
        # How many columns a single list or map may make.
        self._column_limits = {table.name: table.max_columns for table in tables}
        self.layouts: Layouts = {table.name: {} for table in tables}
        for table in tables:
            self._decide(table, sampled[table.name] if sampled else Survey())

    def _decide(self, table: Table, survey: Survey) -> bool:
        """Take the layout that a survey calls for. Tells whether the survey already followed it."""
        layout = decide(table, survey, self._column_limits[table.name], self._places[table.name])
        # A key once watched stays watched, or two rounds could undo each other for ever.
        old = self.layouts[table.name]
        watching = {
            place: Overflow(overflow.promoted, overflow.watched | old.get(place, overflow).watched)
            for place, overflow in layout.items()
        }
        self.layouts = {**self.layouts, table.name: watching}
        return follows(survey, layout)

    def learn(self, surveys: Surveys) -> None:
        """Once a map is seen to have too many keys, later units need not make columns of them."""
        for table in self._tables:
            key_counts = surveys[table.name].key_counts
            unlisted = {place for place, keys_seen in key_counts.items() if keys_seen.paths is None}
            if not unlisted <= self.layouts[table.name].keys():
                self._decide(table, surveys[table.name])

    def settle(self, surveys: Surveys) -> list[FlatTable] | None:
        """The tables, still without names; or None if rows have to be flattened again."""
        tables = [self._settle_table(table, surveys[table.name]) for table in self._tables]
        settled = [table for table in tables if table is not None]
        return settled if len(settled) == len(tables) else None

    def _settle_table(self, table: Table, survey: Survey) -> FlatTable | None:
        """The flat table; or None if the survey was not made under the layout that it calls for.

        While the table is too large, the columns allowed to each list or map are halved.
        """
        while self._decide(table, survey):
            flat = plan_columns(table, survey, self.layouts[table.name], self._staying[table.name])
            if _fits(flat, table) or not self._column_limits[table.name]:
                return flat
            self._column_limits[table.name] //= 2
        return None


def _fits(flat: FlatTable, table: Table) -> bool:
    if len(flat.columns) > table.max_columns:
        return False
    paths = [column.path for column in flat.columns]
    paths += [container.path for container in flat.containers]
    return text_length(paths) <= MOST_IN_A_TABLE
