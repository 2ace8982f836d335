"""Saying what went wrong with an exchange, however it was made."""

from bonsai_eval.core.messages import NO_TOKENS
from bonsai_eval.core.provider import ProviderError
from bonsai_eval.models.formats.reader import Reader
from bonsai_eval.models.live.endpoint import Address, Key

# Far above the longest answer that a model can write, even at one token an event.
MAX_ANSWER_BYTES = 128 * 2**20


class AnswerTooLarge(Exception):
    pass


def check_size(size: int) -> None:
    if size > MAX_ANSWER_BYTES:
        raise AnswerTooLarge(f"it is larger than {MAX_ANSWER_BYTES // 2**20} MiB")


def is_whole_answer(content_type: str, address: Address) -> bool:
    """False if it is a stream. Some servers and proxies never send one."""
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type == "text/html":
        raise ProviderError(
            f"{address.host} answered with a web page; check {address.variable}", "fatal", usage=None
        )
    return media_type == "application/json"


def with_fix(failure: ProviderError, address: Address, key: Key) -> ProviderError:
    fixes = {401: f"check {key.variable}", 404: f"check the model's name and {address.variable}"}
    if failure.kind == "fatal" and (fix := fixes.get(failure.status or 0)):
        return ProviderError(f"{failure}; {fix}", failure.kind, status=failure.status)
    return failure


def cut_short(
    error: BaseException | None, reader: Reader, address: Address, *, sent: bool
) -> ProviderError | None:
    """The exchange ended in `error`, or else was cancelled. That is no failure if the answer was whole."""
    if reader.finished:
        return None
    usage = reader.usage() if sent else NO_TOKENS
    if error is None:
        return ProviderError("cancelled", "cancelled", usage=usage)
    while error.__cause__ is not None and str(error.__cause__):
        error = error.__cause__
    what = f"the answer from {address.host} broke off" if sent else f"could not connect to {address.host}"
    return ProviderError(f"{what}: {str(error) or type(error).__name__}", "transient", usage=usage)
