import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil


def test_the_demo_tells_its_story_stays_up_and_leaves_nothing(tmp_path):
    users_kubeconfig = tmp_path / "kubeconfig"
    with subprocess.Popen(
        [sys.executable, "-m", "convsvc", "demo", "--keep"],
        stdout=subprocess.PIPE,
        encoding="utf-8",
        cwd=tmp_path,
        env={**os.environ, "KUBECONFIG": str(users_kubeconfig), "COLUMNS": "100", "TERM": "dumb"},
        # A test run in the background inherits "ignore Ctrl-C".
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as demo:
        try:
            printed = ""
            for line in demo.stdout:
                printed += line
                if "Ctrl-C" in line:
                    break
            words = " ".join(printed.split())
            assert "│ - flowSampling: 0.5 │ │ flowSampling: 0.5 │" in words
            assert "lost-city, v1beta1 -> v1beta2: spec.forProvider.region" in words
            assert re.search(r'convsvc_reviews_total\{.*result="timeout".*\} [1-9]', printed)
            refusal, _, after = words.partition("a plain list works: $ kubectl get subnetworks")
            assert "denied the request: Subnetwork lost-city, v1beta1 -> v1beta2" in refusal
            assert re.match(r" NAME .*backend .*frontend ", after.partition("Fix it")[0])

            alone, proxied, mended = words.partition("Keep the webhook")[2].split("That took ")
            assert "deadline exceeded" in alone or "Timeout" in alone
            assert float(proxied.split()[0]) >= 29
            assert re.search(r"Backup nightly, v1 -> v2: .*https://127.0.0.1:\d+/convert", proxied)
            assert 2 <= float(mended.split()[0]) < 20  # About 2, unless the machine is busy.
            assert '{"schedule":"0 3 * * *"}' in mended

            export, get, doctor = re.findall(r"\$ (.*)", printed.partition("Your turn")[2])
            own_turn = subprocess.run(
                f"{export} && {get} && {doctor}",
                shell=True,
                capture_output=True,
                text=True,
                env={**os.environ, "HOME": str(tmp_path / "home")},
            )
            assert "name: lost-city" in own_turn.stdout
            assert "subnetworks.compute.gcp.upbound.io: HEALTHY" in own_turn.stdout
            assert "backups.vendor.example.com: HEALTHY" in own_turn.stdout

            started = psutil.Process(demo.pid).children()
            demo.send_signal(signal.SIGINT)
            assert demo.wait(60) == 0
        finally:
            demo.kill()

    assert not any(process.is_running() for process in started)
    assert not Path(shlex.split(export)[1].removeprefix("KUBECONFIG=")).parent.exists()
    assert not users_kubeconfig.exists()
