_target_: nlpexp.models.adapters.None_
rests: true  # the layers below the top one run without dropout, and their states are kept
