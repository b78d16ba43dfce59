"""Chooses the consumer group, so that only workers with the same Redis share out the partitions.

Each store (a pipeline's state in one Redis) has a token, which its workers give Kafka as their client id. The first
store to use a pipeline's name has the group `streamsample.NAME`, and any other has `streamsample.NAME.TOKEN`.
"""

import logging
import secrets
import time
from contextlib import suppress

from streamsample.core import times
from streamsample.core.rows import encode_rows
from streamsample.errors import ReopenError, UnavailableError
from streamsample.labelling.journal import SeparateGroup
from streamsample.services.history import History
from streamsample.services.session import Session
from streamsample.store import group_choice
from streamsample.store.shards import Store
from streamsample.transport.kafka.client import TIMEOUT_S, Group, Membership

log = logging.getLogger(__name__)
_CLIENT_PREFIX = "streamsample-"
_CHECK_S = 10.0
_RETRY_S = 0.2


def note_new_store(store: Store, is_rebuild: bool) -> None:
    """Notes how the store began. One with no such note is older than tokens, and has been using the plain name."""
    group_choice.set_once(store, "origin", "rebuild" if is_rebuild else "first start")


class ConsumerGroup:
    def __init__(self, session: Session, history: History) -> None:
        assert session.kafka
        assert session.config.kafka
        self._session_timeout_s = session.config.kafka.session_timeout / times.SECOND
        self._session = session
        self._kafka = session.kafka
        self._plain_name = f"streamsample.{session.config.name}"
        # It begins with the time, so that an older store's token sorts first.
        new_token = f"{session.clock() // times.SECOND:08x}{secrets.token_hex(4)}"
        self._token = group_choice.set_once(session.store, "token", new_token)
        self._client_id = _CLIENT_PREFIX + self._token
        self.membership = Membership(self._choose(history), self._client_id)
        self._next_check = time.monotonic() + _CHECK_S

    def check(self) -> None:
        """Raises ReopenError if the worker must change groups, as when two stores have joined one at the same time."""
        if self.membership.group != self._plain_name or time.monotonic() < self._next_check:
            return
        store = self._session.store
        group_choice.set_once(store, "token", self._token)  # Redis may have lost it
        with suppress(UnavailableError):
            if self._belongs_to_another(self._kafka.group(self._plain_name)):
                self._use_separate_group()
        self._next_check = time.monotonic() + _CHECK_S  # counted from here, as Kafka may have taken that long to fail
        if group_choice.set_once(store, "name", self._plain_name) != self._plain_name:
            raise ReopenError(f"leaving the consumer group {self._plain_name}")

    def _choose(self, history: History) -> str:
        """Returns the name of the group to join, and stores it for the other workers."""
        store = self._session.store
        name = group_choice.get(store, "name")
        origin = group_choice.get(store, "origin")
        if name is None and origin and self._is_taken(history, is_rebuild=origin == "rebuild"):
            self._describe(self._separate_name)  # a group that Kafka refuses is not stored
            if group_choice.set_once(store, "name", self._separate_name) == self._separate_name:
                self._announce()
        elif name in (None, self._plain_name) and self._belongs_to_another(self._describe(self._plain_name)):
            self._use_separate_group()
        return group_choice.set_once(store, "name", self._plain_name)

    def _is_taken(self, history: History, is_rebuild: bool) -> bool:
        """Tells whether the plain name is another store's. After a rebuild, the group's offsets are this pipeline's."""
        if not is_rebuild:
            group = self._describe(self._plain_name)
            return bool(group.client_ids) or group.has_offsets
        if history.has_separate_group:
            return True
        # Workers that were killed before the rebuild stay members until their sessions end.
        deadline = time.monotonic() + self._session_timeout_s + 2
        while self._describe(self._plain_name).client_ids - {self._client_id}:
            if time.monotonic() > deadline:
                return True
            time.sleep(_RETRY_S)
        return False

    def _belongs_to_another(self, group: Group) -> bool:
        """Tells whether an older store's workers are in the group, or only another store's."""
        stores = {client_id for client_id in group.client_ids if client_id.startswith(_CLIENT_PREFIX)}
        return min(stores, default=self._client_id) != self._client_id

    @property
    def _separate_name(self) -> str:
        return f"{self._plain_name}.{self._token}"

    def _use_separate_group(self) -> None:
        group_choice.overwrite(self._session.store, "name", self._separate_name)
        self._announce()

    def _announce(self) -> None:
        log.warning("a copy with another Redis has the group %s; using %s", self._plain_name, self._separate_name)
        self._session.output.write("journal", encode_rows([SeparateGroup(self._separate_name)]))

    def _describe(self, name: str) -> Group:
        """Waits for the group's coordinator, which a new cluster starts only when it is first asked for."""
        deadline = time.monotonic() + 3 * TIMEOUT_S
        while time.monotonic() < deadline:
            with suppress(UnavailableError):
                return self._kafka.group(name)
            time.sleep(_RETRY_S)
        return self._kafka.group(name)
