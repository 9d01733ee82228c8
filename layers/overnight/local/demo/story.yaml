repository:
  README.md: |
    # Billing

    Run the tests with `python3 -m unittest`.
  billing/__init__.py: ""
  billing/invoices.py: |
    def total(lines):
        return sum(price * quantity for price, quantity in lines)
  tests/__init__.py: ""
  tests/test_invoices.py: |
    import unittest

    from billing.invoices import total


    class Total(unittest.TestCase):
        def test_adds_up_the_lines(self):
            self.assertEqual(total([(3, 2), (4, 1)]), 10)

# For each ticket, by title: what the scripted model does in each attempt.
tickets:
  Parse amounts as exact decimals:
    - progress: Adding parse_amount and its tests
      summary: Add parse_amount, which reads an amount as a Decimal and refuses other text.
      files:
        billing/amounts.py: |
          from decimal import Decimal, InvalidOperation


          def parse_amount(text):
              try:
                  return Decimal(text.replace(",", ""))
              except InvalidOperation:
                  raise ValueError(f"not an amount: {text!r}") from None
        tests/test_amounts.py: |
          import unittest
          from decimal import Decimal

          from billing.amounts import parse_amount


          class ParseAmount(unittest.TestCase):
              def test_is_exact(self):
                  self.assertEqual(parse_amount("1,200.10"), Decimal("1200.10"))

              def test_refuses_other_text(self):
                  self.assertRaises(ValueError, parse_amount, "twelve")

  Round partial refunds half to even:
    - progress: Adding refund and its test
      summary: Add refund, which rounds a share of an amount to the cent.
      files:
        billing/refunds.py: |
          from decimal import ROUND_HALF_UP, Decimal

          from billing.amounts import parse_amount


          def refund(amount, share):
              return (parse_amount(amount) * Decimal(share)).quantize(Decimal("0.01"), ROUND_HALF_UP)
        tests/test_refunds.py: |
          import unittest
          from decimal import Decimal

          from billing.refunds import refund


          class Refund(unittest.TestCase):
              def test_rounds_half_to_even(self):
                  self.assertEqual(refund("0.25", "0.5"), Decimal("0.12"))
    - progress: The check got 0.13, so the rounding mode is wrong
      summary: Add refund, which rounds a share of an amount to the cent, half to even.
      files:
        billing/refunds.py: |
          from decimal import ROUND_HALF_EVEN, Decimal

          from billing.amounts import parse_amount


          def refund(amount, share):
              return (parse_amount(amount) * Decimal(share)).quantize(Decimal("0.01"), ROUND_HALF_EVEN)

  Number invoices by year:
    - progress: Adding invoice_number and its test
      summary: Add invoice_number, which gives the year and a four-digit count.
      files:
        billing/numbers.py: |
          def invoice_number(year, count):
              return f"{year}-{count:04}"
        tests/test_numbers.py: |
          import unittest

          from billing.numbers import invoice_number


          class InvoiceNumber(unittest.TestCase):
              def test_pads_the_count(self):
                  self.assertEqual(invoice_number(2027, 7), "2027-0007")
