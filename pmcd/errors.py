"""The failures that reach a user. The daemon raises them, and the client raises them again."""


class Error(Exception):
    """Any failure of pmcd. The message names the cause and, where there is one, a way forward."""

    code = "failed"


class UsageError(Error):
    """The request is malformed, whatever the machine and the caller."""

    code = "usage"


class SpecError(Error):
    """A spec names no event, or asks of one what it cannot do."""

    code = "bad-spec"


class Unavailable(Error):
    """The event is known, but this machine cannot count it."""

    code = "unavailable"


class Denied(Error):
    """The access rules or the kernel refuse this caller."""

    code = "denied"


class OverLimit(Error):
    """A quota or a stated limit would be exceeded."""

    code = "over-limit"


class NotFound(Error):
    """No such measurement, process, cgroup or CPU."""

    code = "not-found"


class Busy(Error):
    """The name is running, or the counters are held by someone else."""

    code = "busy"


class ProtocolError(Error):
    """The peer broke the protocol, or speaks another version of it."""

    code = "protocol"


class DaemonGone(Error):
    """No daemon answers, or the connection to it was lost."""

    code = "daemon-gone"


BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}
