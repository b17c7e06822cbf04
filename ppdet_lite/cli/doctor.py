"""`ppdet-lite doctor`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections import Counter
from itertools import chain

from ppdet_lite.cuda.wheels import advice_for_this_machine
from ppdet_lite.doctor import environment
from ppdet_lite.doctor.checks import select_checks
from ppdet_lite.doctor.report import TABLE_HEADER, ReportFile, format_row
from ppdet_lite.doctor.runner import TIME_LIMIT, Row, run_check
from ppdet_lite.errors import UserError
from ppdet_lite.files import expand_home

_GPU_DEFAULTS = {"device": "gpu", "checks": (), "time_limit": TIME_LIMIT, "report": "doctor.json"}
_MAX_TIME_LIMIT = 86_400


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--gpu", action="store_true", help="check the GPU; takes a few minutes")
    add = parser.add_argument_group("with --gpu").add_argument
    add("--device", choices=["gpu", "cpu"], help="cpu runs the same checks without a card")
    add(
        "--checks",
        nargs="+",
        metavar="NAME",
        help="only those with one of these words in their name, such as amp or picodet",
    )
    add(
        "--time_limit",
        type=float,
        metavar="SECONDS",
        help=f"the limit for each check (default: {TIME_LIMIT:g})",
    )
    add(
        "--report",
        metavar="FILE",
        help=f"JSON for a bug report (default: {_GPU_DEFAULTS['report']})",
    )


def run(args: Namespace) -> int:
    given = {name: value for name in _GPU_DEFAULTS if (value := getattr(args, name)) is not None}
    if args.gpu:
        return _check_gpu(Namespace(**_GPU_DEFAULTS | given))
    if given:
        raise UserError(f"--{min(given)} has no effect on its own. Add --gpu.")
    lines = chain(environment.versions(), environment.machine(), environment.paddle_build())
    for subject, status in lines:
        print(f"{subject:<21} {status}", flush=True)  # at once, since Paddle may crash
    return 0


def _check_gpu(args: Namespace) -> int:
    if not 0 < args.time_limit <= _MAX_TIME_LIMIT:
        raise UserError(f"--time_limit must be above 0 and at most {_MAX_TIME_LIMIT} seconds.")
    checks, report = select_checks(args.checks), ReportFile(expand_home(args.report))
    rows: list[Row] = []
    print(TABLE_HEADER, flush=True)
    try:
        for check in checks:
            rows.append(row := run_check(check, args.device, args.time_limit))
            print(format_row(row), flush=True)
            if row.outcome.stops_checks:
                raise UserError(row.outcome.detail)
    finally:
        if rows:
            print(f"\nThe details, for a bug report, are in {report.write(args.device, rows)}.")
    counts = Counter(row.outcome.status for row in rows)
    print(f"{counts['ok']} ok, {counts['failed']} failed, {counts['skipped']} skipped.")
    if args.device == "cpu":
        print("The CPU took the card's place, so this says nothing about a GPU.")
    elif rows[0].outcome.status == "failed" and (advice := advice_for_this_machine()):
        print(advice)  # the wheel's check has crashed before it could say so
    return 1 if counts["failed"] else 0
