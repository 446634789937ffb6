"""Labels by the route that `predict` takes."""

from skmeans_node.compute.labels import TableRows, label_rows


def predicted_clusters(model, table):
    return label_rows(TableRows(table), model).read_all()["cluster"].fill_null(-1).to_numpy()
