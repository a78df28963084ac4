loadstone: 1
description: Varied, without the unlikely words that derail a small model.
temperature: 0.7
min_p: 0.05
