"""Which of GitHub's answers are worth another try, and after how long."""

import time
from email.utils import parsedate_to_datetime

from requests import Response

MAX_ATTEMPTS = 5
MAX_TOTAL_WAIT = 600.0  # seconds, over the life of one client
# What GitHub asks for when a secondary rate limit names no time.
_RATE_LIMIT_PAUSE = 60.0


def is_rate_limit(response: Response) -> bool:
    """A 403 is also how a missing permission is refused, and that is final."""
    return response.status_code == 429 or (
        response.status_code == 403
        and (
            "retry-after" in response.headers
            or response.headers.get("x-ratelimit-remaining") == "0"
            or "rate limit" in response.text.lower()
        )
    )


def pause_before_retry(response: Response | None, attempt: int) -> float | None:
    """Seconds to wait after the failed `attempt`, counted from 0. None: trying again is futile."""
    if response is not None:
        asked = response.headers.get("retry-after", "")
        if is_rate_limit(response):
            reset = response.headers.get("x-ratelimit-reset", "")
            if asked.isdecimal():
                return float(asked)
            if response.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
                return max(0.0, float(reset) - _server_time(response)) + 1
            return _RATE_LIMIT_PAUSE * 2.0**attempt
        if response.status_code < 500:
            return None
        if asked.isdecimal():
            return float(asked)
    return 2.0**attempt


def _server_time(response: Response) -> float:
    """The reset is by GitHub's clock, which a runner's need not match."""
    try:
        return parsedate_to_datetime(response.headers.get("date", "")).timestamp()
    except ValueError:
        return time.time()
