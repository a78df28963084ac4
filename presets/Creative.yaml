loadstone: 1
description: For stories and ideas, with more surprise and fewer repeats.
temperature: 1.0
min_p: 0.05
repetition_penalty: 1.05
