"""Takes logins and tokens out of git's settings.

Hooks and other tools keep settings of their own there, so an unknown key is kept unless its name
or its value looks like a credential's.
"""

import re

from enforcer.user.lib.planning.git_config import Setting

# The gateway logs in, and makes the real connection.
_CONNECTION_KEY = re.compile(
    r"""(credential|imap|trace2)\..+ | core\.(askpass|gitproxy) | remote\..+\.proxy.*
    | http\.(?!(.+\.)?(postbuffer|version|lowspeed\w+|maxrequests|followredirects)$).+""",
    re.VERBOSE | re.DOTALL,
)
_SECRET_KEY = re.compile(
    r"""(?!alias\.|color\.|pager\.|advice\.).+\.[^.]*
      (token|pass(word|wd|phrase)?|secret|credentials?|cookie|(api|access|private|secret)-?key)
    | (?!alias\.).+\.(key|pat|pwd|o?auth|authorization)""",
    re.VERBOSE | re.DOTALL,
)
_URL_LOGIN = re.compile(
    r"(?i)(\b(?:https?|ftps?|socks\w*)://)[^/\s'\"]+@|(://[^/\s:@]*):[^/\s@]+(?=@)"
)
_LOGIN_IN_FILE = re.compile(
    r"(?im)://[^/\s:@]*:[^/\s@]+@|https?://[\w-]{32,}@|^[ \t]*extraheader[ \t]*=.*authorization"
)
_SWITCH = re.compile(r"(?i)true|false|yes|no|on|off|0|1")
_PATH = re.compile(r"""(?<![^\s'"!=(])~?/[^\s'"]*""")
# A value that starts with `$` is looked up when the command runs.
_TOKEN = re.compile(
    r"""\b(gl(pat|dt|rt|ptt|cbt|oas)-|xox[a-z]-|sk-|AKIA|AIza|eyJ)[\w-]{16}
    | \b[a-z]{2,6}[_-](pat_)?(?=[a-z0-9]*[A-Z])[A-Za-z0-9]{20}
    | (?i: \b(bearer|basic|token)\ +(?=[\w+/=.~-]*[0-9=])[\w+/=.~-]{8}
         | authorization:\ *\w+\ +[\w+/=.~-]{4}
         | (token|passw(or)?d|passphrase|secret|(api|access)[_-]?key)
           ["']?(=|:\ *)["']?(?!(true|false|none|null)\b)[\w+/.~@!-]{4}
         | --(token|password|passphrase|api-key)\ +["']?\w
         | \bsshpass\ +-p\ *["']?\w | \bpass:\w | \bopenssl\b.*\ -k\ +["']?\w )
    | (?<!\S)(-u|--user)[\ =]?["']?[\w.@-]+:[^\s$`"']""",
    re.VERBOSE,
)
_LONG_WORD = re.compile(r"[A-Za-z0-9]{20,}")
_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
# These hold hashes, public keys or the patterns of a scanner.
_PUBLIC_KEY = re.compile(r"user\.(signingkey|name|email)|secrets\.(patterns|allowed)|include.*")


def is_login(setting: Setting) -> bool:
    """A switch such as `hooks.checkCredentials` is none, and a hook would do less without it."""
    is_secret = _SECRET_KEY.fullmatch(setting.key) and not _SWITCH.fullmatch(setting.value)
    return bool(is_secret or _CONNECTION_KEY.fullmatch(setting.key))


def holds_login(settings_file: str) -> bool:
    return _LOGIN_IN_FILE.search(settings_file) is not None


def without_url_logins(setting: Setting) -> Setting:
    key, value = (_URL_LOGIN.sub(r"\1\2", text) for text in (setting.key, setting.value))
    return Setting(key, value, setting.file)


def may_hold_token(setting: Setting) -> bool:
    if _PUBLIC_KEY.fullmatch(setting.key):
        return False
    text = f"{setting.key} {setting.value}"
    words = _LONG_WORD.findall(_PATH.sub("", text).replace(_EMPTY_TREE, ""))
    return spells_out_token(text) or any(not (w.isalpha() or w.isdigit()) for w in words)


def spells_out_token(text: str) -> bool:
    return _TOKEN.search(text) is not None
