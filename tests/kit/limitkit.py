"""Runaways for the tests of limits. Each stops by itself at a small size, should its limit fail."""

MIB = 1 << 20
HOG = "perl -e '$held[$_] = q(x) x (4 << 20) for 1..64; print qq(unlimited\\n)'"


def forker(then):
    """Starts up to 60 processes, prints how many it got, and runs the Perl code in then."""
    return ("exec perl -e '$| = 1; for (1..60) { $p = fork // last; $p or exec qw(sleep 600); $n++ }"
            f" print qq($n\\n); {then}'")
