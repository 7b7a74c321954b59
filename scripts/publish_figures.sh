#!/bin/sh
# Copy the headline figures of `./start --profile cpu` into figures/, where they are committed.
set -eu
cd "$(dirname "$0")/../figures"
for name in 03_accuracy_recorded 04_overhead_by_feature 04_overhead_load 04_overhead_load_recorded \
    05_acceptance_recorded 05_speedup_recorded 07_upgrade_accuracy_recorded; do
    cp "cpu/$name".* .
done
