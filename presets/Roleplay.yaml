loadstone: 1
description: For long chats with a character. DRY stops loops, and XTC avoids stock phrases.
temperature: 0.9
min_p: 0.05
dry_multiplier: 0.8
xtc_probability: 0.3
