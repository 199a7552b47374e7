"""`--help` in sections, by task."""

from collections.abc import Mapping
from typing import Any

import click


class SectionedCommand(click.Command):
    """`sections` maps the parameter that starts each section to its title."""

    def __init__(self, *arguments: Any, sections: Mapping[str, str], **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows: dict[str, list[tuple[str, str]]] = {}
        title = "Options"
        for parameter in self.get_params(ctx):
            title = self.sections.get(parameter.name or "", title)
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                rows.setdefault(title, []).append(row)
        for title, section in rows.items():
            with formatter.section(title):
                formatter.write_dl(section)
