"""One random project. `scripts/equivalence` runs many, and detached too."""

from support.equivalence import check_seed


def test_a_random_project_gives_the_same_files_or_fails_and_names_the_file(project):
    verdicts = check_seed(project, seed=0, count=15)
    assert verdicts["equal"] and verdicts["noticed"]
