"""Source trees and source distributions, read without running any of their code."""
