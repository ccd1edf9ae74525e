"""`gpuco web`: one read-only page, and the server that feeds it through the client.

`static/uplot/` is uPlot 1.6.32, which draws the charts. Its files and MIT licence are unchanged from its npm package.
"""
