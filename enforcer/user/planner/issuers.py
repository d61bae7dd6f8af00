"""Issues an account's credential for the gateway: first at launch, and again whenever it asks."""

import re
import threading
import time

from enforcer.errors import EnforcerError
from enforcer.integrations.common.accounts import FoundAccount
from enforcer.protocol.issued import IssuedCredential
from enforcer.user.lib.planning.agent_host import Host
from enforcer.user.planner.credential_sources import MAX_LENGTH


class Issuer:
    def __init__(self, account: FoundAccount, host: Host, *, is_used: bool) -> None:
        """It issues at once, so that the secrets are known before the run's files are made."""
        self._account = account
        self._issuing = threading.Lock()
        self._unused: IssuedCredential | None = None
        self.secrets = [*account.secrets, *(account.headers.secrets if account.headers else ())]
        self.notices: list[str] = []
        try:
            if is_used:
                self._unused = self.issue()
                self.secrets += self._unused.secrets
        except EnforcerError as error:
            self.notices.append(f"the model will refuse requests for now: {error}")
        self.files = host.secret_files(account, self.secrets if self._unused else None)

    def issue(self) -> IssuedCredential:
        """Raises EnforcerError."""
        with self._issuing:
            unused, self._unused = self._unused, None
            if unused and time.time() < unused.expiry:
                return unused
            assert self._account.issue
            issued = self._account.issue()
        for text in (*issued.headers.values(), *(issued.aws_key or ())):
            if len(text) > MAX_LENGTH or not re.fullmatch(r"[ -~]*", text):
                raise EnforcerError(
                    f"the key or token is not one line of ASCII, {MAX_LENGTH} bytes at most; "
                    "have your helper print nothing else"
                )
        return issued
