"""Turning a failed exchange into a ProviderError that says what happened and what was used."""

from bonsai_eval.core.messages import NO_TOKENS
from bonsai_eval.core.provider import ProviderError
from bonsai_eval.models.formats.reader import Reader
from bonsai_eval.models.live.endpoint import Address, Key


def with_fix(failure: ProviderError, address: Address, key: Key) -> ProviderError:
    """Add the setting to check, if the status points to one."""
    fixes = {401: f"check {key.variable}", 404: f"check the model's name and {address.variable}"}
    if failure.kind == "fatal" and (fix := fixes.get(failure.status or 0)):
        return ProviderError(f"{failure}; {fix}", failure.kind, status=failure.status)
    return failure


def not_an_api(address: Address) -> ProviderError:
    message = f"{address.host} answered with a web page; check {address.variable}"
    return ProviderError(message, "fatal", usage=None)


def cut_short(
    error: BaseException | None, reader: Reader, address: Address, *, sent: bool
) -> ProviderError | None:
    """The error for an exchange that ended in `error`, or was cancelled if that is None.

    There is none if the whole answer had arrived. The usage is zero only if nothing was sent.
    """
    if reader.finished:
        return None
    usage = reader.usage() if sent else NO_TOKENS
    if error is None:
        return ProviderError("cancelled", "cancelled", usage=usage)
    while error.__cause__ is not None and str(error.__cause__):
        error = error.__cause__
    what = f"the answer from {address.host} broke off" if sent else f"could not connect to {address.host}"
    return ProviderError(f"{what}: {str(error) or type(error).__name__}", "transient", usage=usage)
