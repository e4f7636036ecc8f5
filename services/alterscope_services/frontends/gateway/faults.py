"""Why a connection failed, in words for the log. A library's own text may hold UIDs, so none is quoted."""

import ssl

from alterscope.errors import AlterscopeError


def describe_fault(error: BaseException) -> str:
    """The words of TLS or of the system, from wherever in the chain of causes they are."""
    cause: BaseException | None = error
    while cause:
        match cause:
            case ssl.SSLCertVerificationError():
                return f"TLS: its certificate isn't trusted: {cause.verify_message.rstrip('.')}"
            case ssl.SSLError():
                return f"TLS: {(cause.reason or 'failed').lower().replace('_', ' ')}"
            case AlterscopeError():  # about one of the configuration's files
                return cause.message
            case TimeoutError():
                return "no answer in time"
            case OSError(errno=int(), strerror=str(words)):
                return words
            case _ if type(cause) is ConnectionError:  # the gateway's own
                return str(cause)
        cause = cause.__cause__ or cause.__context__
    return type(error).__name__
