from skmeans_node.report.page import Context, Page


def context(page: Page) -> Context:
    learned = page.account.revealed | {
        "Anyone on the network": "That the sites talked, when and how much. The content was encrypted."
    }
    if page.private_because is None:
        learned["A reader of this page"] = "Only the figures on it, which describe clusters and never a single row."
    return {"learned": learned}
