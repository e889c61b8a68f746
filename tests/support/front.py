"""Parts of the service, for tests that run them in their own process."""

from convsvc.server.background import BackgroundTasks
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.upstream.upstreams import Upstreams
from convsvc.server.workers.generation import memory_budget


def background_tasks(settings, ready_kinds=dict):
    upstreams = Upstreams(settings, Metrics(), memory_budget(settings), 1)
    return BackgroundTasks(settings, ready_kinds, upstreams, None, list)
