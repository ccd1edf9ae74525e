"""Renders the report as one self-contained HTML page."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence

from gpuco.common.text import printable
from gpuco.recordings.analysis import CardAnalysis
from gpuco.recordings.report import summary
from gpuco.recordings.report.advice import advise
from gpuco.recordings.report.figure import draw_cards

MAX_PERIODS_LISTED = 200
PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #1e293b; background: #fff; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere; }}
h1 {{ font-size: 1.4rem; }}
h2 {{ font-size: 1.15rem; margin-top: 2rem; }}
.scroll {{ overflow-x: auto; }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal; }}
th, td {{ padding: .15rem 1.4rem .15rem 0; text-align: left; border-bottom: 1px solid #e2e8f0; }}
td {{ white-space: nowrap; }}
.answer {{ font-weight: 600; }}
.notes {{ color: #64748b; }}
svg {{ width: 100%; height: auto; }}
</style>
</head>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
"""


def render_page(title: str, cards: Sequence[tuple[str, CardAnalysis]]) -> str:
    facts = [summary.fact_rows(card) for _, card in cards]
    parts = [_table(["", *(label for label, _ in cards)], ([name, *(row[name] for row in facts)] for name in facts[0]))]
    parts += [_section(label, card) for label, card in cards]
    if notes := summary.warnings_of([card for _, card in cards]):
        parts.append(
            f'<h2>Notes on the data</h2><ul class="notes">{"".join(f"<li>{_text(note)}</li>" for note in notes)}</ul>'
        )
    return PAGE.format(title=_text(title), body="\n".join(parts))


def _section(label: str, card: CardAnalysis) -> str:
    answer, *rest = advise(card)
    prose = re.sub(r"`([^`]+)`", r"<code>\1</code>", _text(" ".join(rest)))
    svg = draw_cards([("", card)], "svg").decode()
    name = f": {card.trace.name}" if card.trace.name else ""
    section = f'<h2>{_text(label + name)}</h2><p><span class="answer">{_text(answer)}</span> {prose}</p>'
    section += svg[svg.index("<svg") :]
    if card.busy_periods:
        shown = card.busy_periods[:MAX_PERIODS_LISTED]
        count = f"{len(shown)} of {len(card.busy_periods)}" if len(shown) < len(card.busy_periods) else len(shown)
        table = _table(summary.PERIOD_HEADERS, (summary.period_row(card, period) for period in shown))
        section += f"<details><summary>Busy periods ({count})</summary>{table}</details>"
    return section


def _table(headers: Sequence[str], rows: Iterable[Sequence[str | None]]) -> str:
    head = "".join(f"<th>{_text(header)}</th>" for header in headers)
    body = "".join(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _text(value: str | None) -> str:
    return "–" if value is None else html.escape(printable(value))
