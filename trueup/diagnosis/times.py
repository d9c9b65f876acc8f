"""Times and lengths of time, in words."""

from datetime import UTC, datetime


def span(seconds: float) -> str:
    whole = round(abs(seconds))
    if whole < 120:
        return f"{whole} s"
    hours, minutes = divmod(round(whole / 60), 60)
    if hours >= 120:
        return f"{hours // 24} days"
    return " ".join(part for part in (f"{hours} h" if hours else "", f"{minutes} min" if minutes else "") if part)


def stamp(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def ending(end: datetime | None, now: datetime) -> str:
    return f"until {moment(end, now)}" if end else "with no end"


def moment(time: datetime, now: datetime) -> str:
    ahead = (time - now).total_seconds()
    return f"{stamp(time)} ({f'in {span(ahead)}' if ahead > 0 else f'{span(ahead)} ago'})"
