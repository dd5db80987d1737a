"""Checks on models and fits."""

from trialwise.checks.bootstrap import BootstrapTest, bootstrap_test

__all__ = ["BootstrapTest", "bootstrap_test"]
