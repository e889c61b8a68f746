"""What `migrate` and `unwire` do with an object's stash."""

from dataclasses import dataclass

from convsvc.cluster.annotations import annotations_of
from convsvc.cluster.causes import is_denial, is_outage
from convsvc.cluster.client import Cluster, is_conflict
from convsvc.cluster.dry_run import read_in
from convsvc.cluster.errors import ApiError, overtaken
from convsvc.cluster.influence import Influence
from convsvc.cluster.migrate.options import PassMode, RewriteOptions
from convsvc.cluster.migrate.writer import MetadataWriter
from convsvc.engine.stash.annotation import is_stash_key
from convsvc.engine.stash.contents import has_format_1, paths_held, without_versions
from convsvc.kube.crd import Crd
from convsvc.kube.values import JsonObject


@dataclass
class StashCleaner:
    cluster: Cluster
    crd: Crd
    options: RewriteOptions
    influence: Influence
    writer: MetadataWriter

    def held(self, obj: JsonObject, *, spellings: bool = False) -> list[str]:
        """Return the paths of the data that the stash holds for the versions that go."""
        options = self.options
        if not (options.retiring or options.unwiring):
            return []
        if (paths := paths_held(annotations_of(obj), spellings=spellings)) is None:
            return ["whatever is in a stash that this release cannot read"]
        going = [version for version in paths if options.unwiring or version in options.retiring]
        return [f"{version} {path}" for version in going for path in paths[version]]

    async def deletion(self, obj: JsonObject, *, data: bool) -> dict[str, str | None]:
        """Return a patch that deletes what is kept for the versions that go, if it may go.

        Without `data`, only `unwire` deletes, and only spellings. While there is a guard, it would
        refuse each manifest that puts one back.
        """
        options, annotations = self.options, annotations_of(obj)
        if not data and (not (options.unwiring and options.retiring) or self.held(obj)):
            return {}
        if options.unwiring:
            return dict.fromkeys(filter(is_stash_key, annotations))
        patch, held = without_versions(annotations, set(options.retiring)), set(self._all(obj))
        # A version in the middle of a converter also keeps the fields of the versions beyond it.
        # Converting to those takes the value out of the stash.
        for version in set(self.crd.served) - options.retiring - {options.version} if patch else ():
            if not held <= set(self._all(await read_in(self.cluster, self.crd, obj, version))):
                return {}
        return patch

    def _all(self, obj: JsonObject) -> list[str]:
        return self.held(obj, spellings=True)

    async def upgraded(self, obj: JsonObject) -> JsonObject | None:
        """Have the webhook write a stash of format 1 as format 2. Return None if it cannot.

        The object is in the storage version, so that takes a write through another version.
        """
        crd, held = self.crd, paths_held(annotations_of(obj))
        if held is None or not crd.webhook:
            return None
        others = [version for version in crd.served if version != self.options.version]
        for version in sorted(others, key=lambda version: version not in held):
            try:
                other = await read_in(self.cluster, crd, obj, version)
                if other["metadata"]["resourceVersion"] != obj["metadata"]["resourceVersion"]:
                    raise overtaken(crd.name)
                if has_format_1(annotations_of(other)):  # The webhook is not a convsvc.
                    return None
                if not all((await self.influence.effects(obj, other, (), zeros=True)).values()):
                    continue
                if self.options.mode is not PassMode.WRITE:
                    return obj
                await self.writer.write(other, {})
            except ApiError as error:
                if is_conflict(error) or is_denial(error) or error.status == 404:
                    raise
                if is_outage(error):
                    return None
                continue
            return await read_in(self.cluster, crd, obj, self.options.version)
        return None
