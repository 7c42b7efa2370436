"""Builds the SQL that reduces an error's message to a pattern, with `*` for what varies from job to job.

Jobs with the same pattern form a group. No pattern separates all causes, so a group also lists its distinct
messages. The expressions are in PostgreSQL's dialect, where \\m and \\M are the start and the end of a word.
"""

from http import HTTPStatus


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


# A name can't be told from other words by its form, so it counts only where a record was not found.
_RECORD = _any_of(
    "customer client user username account member person contact employee author owner recipient subscriber"
    " tenant company organi[sz]ation vendor supplier merchant team project product item order invoice"
)
_NOT_A_NAME = _any_of(
    "a an and at because but by could does for from has in is matches matching named called not of on or that"
    " to was when while with address available data email exists found given id key name number permission"
    " provided record role selected session set specified token config configuration database directory file"
    " service settings table"
)
_WORD = rf"(?!{_NOT_A_NAME}(?:[\s,;:.]|$))[^\s,;:()'\"][^\s,;:()]*"
_NAME = rf"(?:'[^']*'|\"[^\"]*\"|{_WORD}(?: {_WORD})*)"
_BEFORE_NAME = rf"\m(?:no|no such|unknown|missing|find) {_RECORD}(?: named| called|:)? "
_AFTER_NAME = " (?:(?:is |was )?not found|does not exist)"

# An HTTP status or an SMTP reply code is known by the words or the punctuation around it.
_REASON = f"(?:{'|'.join(status.phrase for status in HTTPStatus)}|Client Error|Server Error)"
_BEFORE_CODE = _any_of("answered replied reply responded response status code http http/[0-9.]+")
_CODES = [
    # Each has three groups: what comes before the code, the code, and what comes after it.
    rf"""(?i)({_BEFORE_CODE}[ :="'(]+)([0-9]{{1,3}})(\M)""",
    r"""(?i)((?:error|smtp|returned|received|got|with)[ :="'(]+)([45][0-9][0-9])(\M)""",
    r"(^|\(|: )([45][0-9][0-9])([ ,)-])",
    rf"(^|[ '(])([1-5][0-9][0-9])(:? {_REASON})",
    r"([ (-])([45]\.[0-7]\.[0-9]{1,3})([ ,)]|$)",  # SMTP's enhanced code, such as 5.1.1.
]

# A code stands between two control characters until the end, which keeps it out of the words around it.
_MARKED_CODE = r"\u0001[0-9.]+\u0002"
_IN_WORD = r"[^\s\u0001\u0002]*"
# A word with a digit, an @, a :// or an inner dot is an id, an address or a number.
_VARYING = rf"{_IN_WORD}(?:[0-9@]|://|\w\.\w){_IN_WORD}"


def _replace(text: str, expression: str, replacement: str) -> str:
    return f"regexp_replace({text}, $re${expression}$re$, $re${replacement}$re$, 'g')"


def pattern_of(message: str) -> str:
    """Return SQL for the pattern, from SQL for the message. It has braces: keep it out of format strings."""
    text = _replace(message, f"(?i)({_BEFORE_NAME}){_NAME}", r"\1*")
    text = _replace(text, rf"(?i)(\m{_RECORD} ){_NAME}({_AFTER_NAME})", r"\1*\2")
    for code in _CODES:
        text = _replace(text, code, "\\1\x01\\2\x02\\3")
    # A word that varies leaves only its two marks, where a code leaves itself between them.
    text = _replace(text, f"({_MARKED_CODE})|{_VARYING}", "\x01\\1\x02")
    text = f"translate(replace({text}, chr(1) || chr(2), '*'), chr(1) || chr(2), '')"
    return _replace(text, r"\*(?:\s+\*)+", "*")


def build_group_id(error_type: str, message: str) -> str:
    """Return SQL for the id of an error's group, from SQL for its type and its message."""
    return build_message_id(error_type, pattern_of(message))


def build_message_id(error_type: str, message: str) -> str:
    """Return SQL for an id that only errors with exactly this type and message have."""
    return f"left(md5(concat({error_type}, ':', {message})), 16)"


# The same ids for the error of the job `j`.
GROUP_ID = build_group_id("j.error ->> 'type'", "j.error ->> 'message'")
MESSAGE_ID = build_message_id("j.error ->> 'type'", "j.error ->> 'message'")
