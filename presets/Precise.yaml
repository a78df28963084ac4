loadstone: 1
description: For facts and code. It always takes the likeliest token.
temperature: 0
