import pytest

from gatecall import Journal, JournalError
from gatecall.testing import call
from tests.scripts import agent_for, play, statuses
from tests.servers import free_port

pytestmark = pytest.mark.servers


def test_a_run_outlives_a_restart_of_the_server(postgres):
    def restart():
        postgres.control("restart", "-m", "immediate")
        return "back"

    url = postgres.new_database()
    run = play([restart], call("restart"), journal=url)
    assert Journal(url).load(run.id).calls[0].result == "back"


def test_with_the_server_down_a_result_is_kept_and_the_next_effect_waits(postgres):
    done = []

    def pay():
        done.append("pay")
        postgres.control("stop", "-m", "immediate")

    def mail():
        done.append("mail")

    url = postgres.new_database()
    agent = agent_for([pay, mail], [call("pay"), call("mail")], journal=url)
    try:
        with pytest.raises(JournalError) as failure:
            agent.run("go")
    finally:
        postgres.control("start")
    run = agent.resume(failure.value.run.id)
    assert (statuses(Journal(url).load(run.id)), done) == (["ok", "skipped"], ["pay"])


@pytest.mark.parametrize("place", [f"127.0.0.1:{free_port()}/db", "[oops/db"], ids=["down", "bad"])
def test_no_error_holds_the_password(place):
    with pytest.raises(JournalError) as failure:
        Journal(f"postgresql://me:hunter2@{place}")
    assert "hunter2" not in str(failure.value)


def test_a_journals_location_opens_it_again_and_has_no_password(postgres):
    journal = Journal(postgres.new_database() + "?password=hunter2&application_name=a%20b")
    assert "hunter2" not in journal.location
    assert Journal(journal.location).location == journal.location
