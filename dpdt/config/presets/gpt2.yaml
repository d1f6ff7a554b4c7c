# All of GPT-2, on a CPU.
recipe: paper
model.blocks: 12
adapt.explore.episodes: 6
adapt.finetune.steps: 30
evaluate.episodes: 2
suites.cheetah_vel.evidence_curve: []
