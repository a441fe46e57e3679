int LLVMContextCreate(void) { return 0; }

int main(void) { return LLVMContextCreate(); }
