# Anything that datasets.load_dataset opens: dataset.name=<hub id or folder>
_target_: nlpexp.data.hub.Hub
name: null
subset: null
revision: null
train: train
dev: auto  # a split's name, auto for the usual one, or null
test: auto
unlabelled: null  # files of texts without answers, to learn from; rows of train without one join them
unlabelled_limit: null  # how many of them; by default up to 10,000 texts or 250,000 tokens, and for a tagger 60,000
hold_out_unsure: false  # let dev and folds take the rows that suggest chose for being hard, which lowers their scores
overlaps: error  # or keep the longest or shortest of overlapping spans
offsets: auto  # how spans count characters: characters, utf16, inclusive, ...
limit: null  # train on a sample of this size, drawn by the seed
skip_bad_rows: false  # count them and go on, instead of stopping at the first
shots: null  # train on this many examples of each label, drawn by the seed
dev_share: 0.1  # of train, where there is no dev split
dev_seed: 0
least_dev: 20  # no dev is drawn if it would have fewer rows, unless you set dev_share or dev_seed
cross_fit_below: 2000  # with fewer distinct rows, all of them train, and folds give the estimate
draw_by: content  # a row's side follows from its text; runs of release 2 have position
read_by: content  # columns are checked against what they hold; runs of release 2 have layout
group_by: null  # a column; rows that share its value stay on one side
folds: null  # cross-validate on train, as a sweep
fold: null  # only this one, from 0
