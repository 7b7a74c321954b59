"""Remake data/recorded/drafters-native/ (BFCL) and drafters-agent/, on the `cpu` profile.

Settings are chosen on other requests than those timed. The timing needs a quiet machine.
"""

from tooldecode import Lab, load_run
from tooldecode.base.paths import packaged
from tooldecode.engines.hub import load_tokenizer
from tooldecode.studies.speculation import contest, tuning
from tooldecode.studies.speculation.passes import describe, measure, save

RECORDED = packaged("data/recorded")
lab = Lab("cpu")
engine, arms = lab.local(), tuning.candidates()
bfcl, agent = lab.cases(size=200), lab.cases("agent", 80)
WORKLOADS = {  # the folder, the requests to time, and those to tune on
    "BFCL": ("drafters-native", bfcl[:30], bfcl[100:]),
    "agent": ("drafters-agent", [c for n, c in enumerate(agent[:40]) if n % 8 < 4], agent[40:]),
}


def widths(cases):
    """A recorded greedy reply is replayed, and only a request without one is decoded."""
    tokenizer = load_tokenizer(engine.target.model, engine.target.revision)
    known = {
        one.case_id: tokenizer.encode(one.text + tokenizer.eos_token)[:256]
        for one in load_run(RECORDED / "h100/bfcl-t0").completions
        if one.condition == "custom" and one.text is not None
    }

    def sweep(case, arms):
        return tuning.sweep(engine, case, arms, known.get(case.id))

    return lab.measure("widths", sweep, arms, over=cases)


def record(workload, folder, cases, others):
    swept, costs = widths(others), tuning.pass_costs(engine, cases[0])
    estimates = tuning.estimate(swept, costs, arms)
    passes = measure(engine, cases, *tuning.compared(tuning.best_arms(estimates)))
    print(contest(passes).round(2).T)  # it refuses an impossible speed-up
    facts = {"workload": workload, "tuned_on": len(others)}
    save(passes, describe(engine) | facts, RECORDED / folder)
    costs.round(1).to_csv(RECORDED / folder / "pass-costs.csv", index=False)
    tried = estimates[["drafter", "settings", "speedup"]]
    tried.round(3).to_csv(RECORDED / folder / "tuning.csv", index=False)


if __name__ == "__main__":
    for name, workload in WORKLOADS.items():
        record(name, *workload)
