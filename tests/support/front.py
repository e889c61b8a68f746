"""Parts of the service, for tests that run them in their own process."""

from convsvc.server.background import BackgroundTasks
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.upstream.upstreams import Upstreams
from convsvc.server.workers.generation import memory_budget


def upstreams_for(settings):
    return Upstreams(settings, Metrics(), memory_budget(settings), 1)


def background_tasks(settings, ready_kinds=dict):
    return BackgroundTasks(settings, ready_kinds, upstreams_for(settings), None, list)
