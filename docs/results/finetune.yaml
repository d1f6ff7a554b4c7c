# DPDT's own form of fine-tuning, which may start from the matched prompt.
set:
  adaptations: [finetune]
  evaluate.own_prompt: false
  suites.cheetah_vel.evidence_curve: []
grid:
  suite: [cheetah_vel, ant_dir, ml10]
