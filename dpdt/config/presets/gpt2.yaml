# All of GPT-2, on a CPU.
model.blocks: 12
adapt.explore.episodes: 6
adapt.finetune.steps: 30
evaluate.episodes: 2
suites.cheetah_vel.evidence_curve: []
