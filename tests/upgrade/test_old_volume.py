"""This build opens all that the last release stored."""

from old_volume import WITH_INPUT, OldVolume


def test_everything_is_there_and_works(node, old):
    OldVolume(old).check(node)


def test_the_release_can_take_the_volume_back(node, old):
    volume = OldVolume(old)
    assert volume.read_states(node) == volume.states
    for context in "stuck", "limited", "adopted":
        node.exec("cat", "--key", "new", "--stdin", input="text", context=context)
    node.run("gc")
    node.stop()
    volume.check(old)


def test_input_that_the_release_did_not_record_is_never_dropped_in_silence(node, old):
    old.exec(WITH_INPUT, "--key", "k", "--stdin", input="one\n")
    again = node.exec(WITH_INPUT, "--key", "k", "--stdin", input="two\n")
    assert again.stdout == "one\n" and "neither used nor compared" in again.stderr


def test_a_daemon_of_the_other_version_is_refused_and_can_be_stopped(node, old):
    old.runtime = node.runtime
    old.env["WORKFS_RUNTIME_DIR"] = str(node.runtime)
    for running, caller in (old, node), (node, old):
        running.exec("true")
        assert "workfs stop" in caller.exec("touch data/ran", status=125).stderr
        caller.run("stop")
    assert not (node.volume / "demo/data/ran").exists()
