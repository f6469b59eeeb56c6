# The bundled example, with its interaction columns as context. Add --review_field=review for the text.
dataset: synthetic
context_fields: [action, rating]
request_fields: [device]
