# For facts and code: always the likeliest token.
temperature: 0
