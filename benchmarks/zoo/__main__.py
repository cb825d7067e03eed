"""Build the zoo's models. One that is already there is left alone: delete it to build it again."""

from benchmarks import harness, zoo

args = harness.parser(__doc__, default=list(zoo.GROUPS), results=False).parse_args()
for model in harness.models(args):
    print(f"{model.path}: {', '.join(model.cases)}")
