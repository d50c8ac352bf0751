"""CSV samples for the tests of the reader."""

CLEAN_CSV = "city,price,n\nZürich,1234.5,1\nNA,2.25,2\nSão Paulo,,3\n"
EXPECTED = {"city": ["Zürich", "NA", "São Paulo"], "price": [1234.5, 2.25, None], "n": [1, 2, 3]}
LONG_CSV = "a,b,c\n" + "".join(f"{index},x,{index}.5\n" for index in range(300))
